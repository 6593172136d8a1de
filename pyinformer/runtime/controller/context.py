"""What a reconcile is given."""

import logging
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import Any, TypeVar

from pyinformer.api import Model, Resource
from pyinformer.client import Client
from pyinformer.client.internal import observed
from pyinformer.runtime.cluster.terms import Term
from pyinformer.runtime.controller.children.apply import Children
from pyinformer.runtime.controller.clusters import Clusters, check_none_was_missed, used
from pyinformer.runtime.controller.reconcile_state import ClusterWrites, ReconcileState
from pyinformer.runtime.controller.requirements import checked_name
from pyinformer.runtime.controller.services import ControllerServices, Link
from pyinformer.runtime.controller.status import with_status

T = TypeVar("T", bound=Resource)


class BaseContext:
    """What reconciles and background tasks have in common."""

    def __init__(self, client: Client, services: ControllerServices) -> None:
        self.client = client
        self.caches = services.context_caches
        self.cluster = services.cluster.name
        """The name of the cluster that `client` and `caches` are for."""
        self._services = services

    def now(self) -> datetime:
        """The time, from the manager's clock."""
        return self._services.manager.settings.clock()

    def event(self, obj: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event about `obj`, in the background. It never blocks and never raises."""
        self._services.recorder.record(obj, reason, message, warning=warning)


class Context(BaseContext):
    """The manager makes one for each reconcile.

    Every write through it, or through its `client`, is noted, and the key's next reconcile waits
    until the caches show it.
    """

    def __init__(
        self,
        state: ReconcileState,
        client: Client,
        services: ControllerServices,
        own: ClusterWrites,
    ) -> None:
        super().__init__(observed(client, own.note), services)
        self.key = state.key
        self._state = state
        self._own = own
        self._clusters: Clusters | None = None
        self._made_children: Children | None = None

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        return self._services.log_for(self.key)

    @property
    def _children(self) -> Children:
        if self._made_children is None:
            self._made_children = Children(self.client, self._services, self._state, self._own)
        return self._made_children

    @property
    def retries(self) -> int:
        """How many reconciles of this key have failed in a row before this one."""
        return self._state.retries

    @property
    def clusters(self) -> Clusters:
        """The added clusters. For a controller that runs in each of those, it is "home" alone."""
        self._services.has_used_links = True
        return clusters_of(self)

    def requeue_after(self, seconds: float) -> None:
        """Reconcile this key again in `seconds` at the latest."""
        if not math.isfinite(seconds):
            raise ValueError(f"cannot requeue after {seconds} seconds")
        self._state.requeue_after(seconds)

    async def apply(self, obj: T, *, owner: Resource | None = None, adopt: bool = False) -> T:
        """Make the fields set in `obj` so, by forced server-side apply, and return the result.

        No request is sent if the cache shows that it would change nothing.

        An existing object that `owner` does not control raises `AlreadyOwned`. With `adopt=True`,
        one that has no controller is taken. An owner that is being deleted gets no new child
        outside its clean-up, and the attempt ends the reconcile without an error.
        """
        return await self._children.apply(obj, owner, adopt, self._services.field_managers.plain)

    async def apply_all(
        self,
        children: Iterable[Resource | None],
        *,
        owner: Resource,
        name: str = "children",
        adopt: bool = False,
    ) -> list[Resource]:
        """`apply` each child in order, as the owner's set of that `name`.

        A None is left out, as is a child of an optional kind that the server lacks. Every kind
        must be in the controller's `owns`. If a child fails, the others are still tried, and the
        first error is raised.

        Once the reconcile has returned, what the set held before and no longer lists is deleted.
        Nothing is deleted after an error or in a clean-up, and never a child of another set, of
        `apply` or of `create_if_absent`.
        """
        return await self._children.apply_all(children, owner, checked_name(name, "set"), adopt)

    async def create_if_absent(
        self, obj: T, *, owner: Resource | None = None, adopt: bool = False
    ) -> T:
        """Create `obj` unless there is one of its name, and return the one that exists.

        Its contents are never changed, so this suits what is made once, such as a password.
        `owner` and `adopt` are as for `apply`.
        """
        return await self._children.create_if_absent(obj, owner, adopt)

    async def set_status(self, obj: T, status: Model | Mapping[str, Any]) -> T:
        """Replace the status of `obj` unless that would change nothing, and return the result.

        It builds on this reconcile's earlier writes of the object. If someone else has changed it
        since it was read, this raises `Conflict`; let that through, and the reconcile runs again
        on the newer object.

        A new or changed `meta.v1.Condition` in `status.conditions` gets what it lacks of these: the
        generation of `obj`, and a transition time, which moves only when its status changes.
        """
        writes = self._own.writes
        obj, is_changed = with_status(obj, status, writes, self.now)
        return await self._services.statuses.write(self.client, obj, writes) if is_changed else obj


def _context_elsewhere(state: ReconcileState, link: Link, client: Client) -> Context:
    services, previous = link.services, link.applied.pop(state.key, None)
    own = ClusterWrites(state, services.informers, previous, services.cluster.name)
    return Context(state, client, services, own)


def clusters_of(ctx: Context) -> Clusters:
    if ctx._clusters is None:
        services = ctx._services
        context_for = partial(_context_elsewhere, ctx._state)
        ctx._clusters = Clusters(services.manager.other_clusters, services.links, context_for)
    return ctx._clusters


def contexts_elsewhere(ctx: Context) -> list[tuple[Link, Term, Context]]:
    """The other clusters that the reconcile has used."""
    return used(ctx._clusters)


def check_reached_every_cluster(ctx: Context) -> None:
    """Raises `ClusterUnavailable` if the reconcile has gone through the clusters and missed one."""
    if ctx._clusters is not None:
        check_none_was_missed(ctx._clusters)


async def prune(ctx: Context) -> None:
    if ctx._made_children is not None:
        await ctx._made_children.prune()


def state_of(ctx: Context) -> ReconcileState:
    return ctx._state


def writes_of(ctx: Context) -> ClusterWrites:
    return ctx._own


def services_of(ctx: BaseContext) -> ControllerServices:
    return ctx._services
