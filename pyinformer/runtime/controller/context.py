"""What a reconcile is given."""

import logging
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import Any, TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.api import Model, Resource, with_owner
from pyinformer.api.kinds import object_key, same_kind
from pyinformer.client import AlreadyExists, Client
from pyinformer.client.internal import locate, observed
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.terms import Term
from pyinformer.runtime.controller.apply import Applied, Applier, kind_and_key
from pyinformer.runtime.controller.clusters import Clusters, used
from pyinformer.runtime.controller.read_your_writes import WriteLog, as_class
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


class ReconcileState:
    """What a reconcile has done so far, which the worker loop reads once it has ended.

    It is apart from the context because the context's client refers to it. A cycle there would
    keep every reply in memory until the garbage collector runs.
    """

    __slots__ = (
        "applier",
        "cluster",
        "has_ended",
        "owners_to_prune",
        "requeue_in",
        "retries",
        "writes",
    )

    def __init__(self, services: ControllerServices, applied: Applied) -> None:
        self.writes = WriteLog(services)
        self.applier = Applier(applied)
        self.requeue_in: float | None = None
        self.owners_to_prune: dict[str, Resource] = {}
        self.retries = 0
        self.has_ended = False
        self.cluster = ""
        """The cluster that the writes go to, if that is not the key's."""

    def note(self, write: Write) -> None:
        write.cluster = self.cluster
        if not self.has_ended:  # A program may keep `ctx.client`, and write through it for good.
            self.writes.append(write)
        self.applier.invalidate(write)


class Context(BaseContext):
    """The manager makes one for each reconcile.

    Every write through it, or through its `client`, is noted, and the key's next reconcile waits
    until the caches show it.
    """

    def __init__(
        self, key: str, client: Client, shared: ControllerServices, applied: Applied
    ) -> None:
        self._state = self._main_state = ReconcileState(shared, applied)
        self._clusters: Clusters | None = None
        super().__init__(observed(client, self._state.note), shared)
        self.key = key

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        return self._services.log_for(self.key)

    @property
    def retries(self) -> int:
        """How many reconciles of this key have failed in a row before this one."""
        return self._main_state.retries

    @property
    def clusters(self) -> Clusters:
        """The added clusters. For a controller that runs in each of those, it is "home" alone."""
        self._services.has_used_links = True
        return clusters_of(self)

    def requeue_after(self, seconds: float) -> None:
        """Reconcile this key again in `seconds` at the latest."""
        if not math.isfinite(seconds):
            raise ValueError(f"cannot requeue after {seconds} seconds")
        if self._main_state.requeue_in is None or seconds < self._main_state.requeue_in:
            self._main_state.requeue_in = seconds

    async def apply(self, obj: T, *, owner: Resource | None = None, adopt: bool = True) -> T:
        """Make the fields set in `obj` so, by forced server-side apply, and return the result.

        No request is sent if the same body was applied last time and the cache still holds the
        version that came of it.

        An object that has another controller than `owner` raises `AlreadyOwned`. One that has none
        is adopted with a warning, or with `adopt=False` raises too.
        """
        if owner is not None:
            obj = with_owner(obj, owner)
        if obj.controller_ref is None and not adopt:
            raise ValueError("adopt=False needs an owner")
        result, is_adopted = await self._state.applier.apply(
            self.client, obj, self._state.writes, self._services.field_manager, adopt
        )
        if is_adopted:
            child = kind_and_key(result)
            message = f"adopted the existing {child}, which will be deleted with its owner"
            self.log.warning("%s; pass adopt=False to refuse such objects", message)
            self.event(result if owner is None else owner, "Adopted", message, warning=True)
        return result

    async def apply_all(
        self, children: Iterable[Resource | None], *, owner: Resource, adopt: bool = False
    ) -> list[Resource]:
        """`apply` each child in order, and delete the owner's earlier ones that are not listed.

        A None is left out, as is a child of an optional kind that the server lacks. Every kind
        must be in the controller's `owns`.

        The deletions come when the reconcile returns or raises `RetryAfter`. They cover only what
        this controller has applied for `owner`, and nothing that this reconcile still asks for.
        """
        wanted: dict[tuple[str, str, str], Resource] = {}
        for child in (with_owner(each, owner) for each in children if each is not None):
            kind = child.resource_type
            owned = (k for k in self._services.owned_kinds if same_kind(k.resource_type, kind))
            if (declared := next(owned, None)) is None:
                raise LookupError(f"apply_all could never prune {child!r}; add its kind to owns=")
            if (kind.group, kind.kind, child.key) in wanted:
                raise ValueError(f"apply_all was given {kind_and_key(child)} twice")
            if self.caches.is_served(declared):
                wanted[kind.group, kind.kind, child.key] = child
        results = [
            await self.apply(child, owner=owner, adopt=adopt)
            async for child in Pacer().each(wanted.values())
        ]
        self._state.owners_to_prune[owner.uid] = owner
        return results

    async def create_if_absent(self, obj: T, *, owner: Resource | None = None) -> T:
        """Create `obj` unless there is one of its name, and return the one that exists.

        An existing object is never changed, so this suits what is made once, such as a password.
        """
        if not obj.name:
            raise ValueError(f"{obj!r} needs a name, or there is no telling whether it exists")
        if owner is not None:
            obj = with_owner(obj, owner)
        kind, namespace = await locate(self.client, obj)
        key = object_key(namespace, obj.name)
        self._state.applier.keep(kind, key)
        known = self._state.writes.find(type(obj), key)
        if (existing := as_class(type(obj), known)) is not None:
            return existing
        try:
            return await self.client.create(obj)
        except AlreadyExists:
            return await self.client.get(type(obj), obj.name, namespace=namespace)

    async def set_status(self, obj: T, status: Model | Mapping[str, Any]) -> T:
        """Replace the status of `obj` unless that would change nothing, and return the result.

        It builds on this reconcile's earlier writes of the object. If someone else has changed it
        since it was read, this raises `Conflict`; let that through, and the reconcile runs again
        on the newer object.

        A new or changed `meta.v1.Condition` in `status.conditions` gets what it lacks of these: the
        generation of `obj`, and a transition time, which moves only when its status changes.
        """
        obj, is_changed = with_status(obj, status, self._state.writes, self.now)
        return await self.client.replace(obj, subresource="status") if is_changed else obj


def _context_elsewhere(key: str, main_state: ReconcileState, link: Link, client: Client) -> Context:
    ctx = Context(key, client, link.services, link.applied.pop(key, {}))
    ctx._main_state, ctx._state.cluster = main_state, ctx.cluster
    return ctx


def clusters_of(ctx: Context) -> Clusters:
    if ctx._clusters is None:
        context_for = partial(_context_elsewhere, ctx.key, ctx._state)
        ctx._clusters = Clusters(ctx._services.links, context_for)
    return ctx._clusters


def contexts_elsewhere(ctx: Context) -> list[tuple[Link, Term, Context]]:
    """The other clusters that the reconcile has used."""
    return used(ctx._clusters)


def state_of(ctx: Context) -> ReconcileState:
    return ctx._state


def services_of(ctx: BaseContext) -> ControllerServices:
    return ctx._services
