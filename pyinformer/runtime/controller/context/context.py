"""What a reconcile is given."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol, TypeVar, overload

import anyio

from pyinformer.api import Model, Resource, Unstructured
from pyinformer.api.kinds import TakesStatus
from pyinformer.client import Client
from pyinformer.runtime.checks import checked_name
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.controller.children.anywhere import release_children
from pyinformer.runtime.controller.children.apply import Child
from pyinformer.runtime.controller.children.sets import apply_set
from pyinformer.runtime.controller.children.stored_data import holds_data
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.context.clusters import OtherClusters
from pyinformer.runtime.controller.context.status import with_status, write_status
from pyinformer.runtime.controller.services import Services

T = TypeVar("T", bound=Resource)
M = TypeVar("M", bound=Model | None)
U = TypeVar("U", bound=Unstructured)
V = TypeVar("V")
C = TypeVar("C", bound="BaseContext")


class _Reconcile(Progress, Protocol):
    retries: int

    def other_clusters(self) -> OtherClusters: ...


class BaseContext:
    """What reconciles, daemons and background tasks have in common."""

    client: Client
    caches: Caches
    cluster: str
    """The name of the cluster that `client` and `caches` are for."""
    _services: Services

    def __init__(self, *args: object, **keywords: object) -> None:
        raise TypeError(f"only the manager makes a {type(self).__name__}")

    def now(self) -> datetime:
        """The time, from the manager's clock."""
        return self._services.cluster.settings.clock()

    def event(self, obj: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event about `obj`, in the background. It never blocks and never raises."""
        self._services.recorder.record(obj, reason, message, warning=warning)


def new_context(cls: type[C], services: Services, client: Client) -> C:
    ctx = object.__new__(cls)
    ctx.client, ctx.caches, ctx.cluster = client, services.caches, services.cluster.name
    ctx._services = services
    return ctx


class Context(BaseContext):
    """The manager makes one for each reconcile.

    Every write through it, or through its `client`, is noted, and the key's next reconcile waits
    until the caches show it.
    """

    key: str
    _reconcile: _Reconcile
    _work: Work

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        return self._services.log_for(self.key)

    @property
    def retries(self) -> int:
        """How many reconciles of this key have failed in a row before this one."""
        return self._reconcile.retries

    @cached_property
    def clusters(self) -> "Clusters":
        """The added clusters. For a controller that runs in each of those, it is "home" alone."""
        return Clusters(self._reconcile)

    def requeue_after(self, seconds: float) -> None:
        """Reconcile this key again in `seconds` at the latest."""
        if not math.isfinite(seconds):
            raise ValueError(f"cannot requeue after {seconds} seconds")
        self._reconcile.requeue_after(seconds)

    async def apply(
        self, obj: T, *, owner: Resource | None = None, adopt: bool = False, recreate: bool = False
    ) -> T:
        """Make the fields set in `obj` so, by forced server-side apply, and return the result.

        No request is sent if the cache shows that it would change nothing.

        An existing object that `owner` does not control raises `AlreadyOwned`. With `adopt=True`,
        one that has no controller is taken. An owner that is being deleted gets no new child
        outside its clean-up, and the attempt ends the reconcile without an error.

        A change of an immutable field raises `Invalid`. With `recreate=True` the child is deleted
        and made again, which is refused for one that holds data, such as a claim.
        """
        if recreate and holds_data(obj):
            raise ValueError(f"{obj!r} holds data, which recreate=True would delete")
        await (child := Child(self._reconcile, self._work, obj, owner, adopt)).place()
        return await child.apply(self._work.applier.field_managers.plain, recreate)

    async def apply_all(
        self,
        children: Iterable[Resource | None],
        *,
        owner: Resource,
        name: str = "children",
        adopt: bool = False,
        recreate: bool = False,
    ) -> list[Resource]:
        """`apply` each child in order, as the owner's set of that `name`.

        A None is left out, as is a child of an optional kind that the server lacks. Every kind
        must be in the controller's `owns`. If a child fails, the others are still tried, and the
        first error is raised. `recreate` covers the children that hold no data.

        Once the reconcile has returned, what the set held before and no longer lists is deleted.
        Nothing is deleted after an error or in a clean-up, and never a child of another set, of
        `apply` or of `create_if_absent`.
        """
        checked_name(name, "set")
        return await apply_set(self._reconcile, self._work, children, owner, name, adopt, recreate)

    async def create_if_absent(
        self, obj: T, *, owner: Resource | None = None, adopt: bool = False
    ) -> T:
        """Create `obj` unless there is one of its name, and return the one that exists.

        Its contents are never changed, so this suits what is made once, such as a password.
        `owner` and `adopt` are as for `apply`.
        """
        await (child := Child(self._reconcile, self._work, obj, owner, adopt)).place()
        return await child.create_if_absent()

    @overload
    async def set_status(self, obj: TakesStatus[T, M], status: M) -> T: ...
    @overload
    async def set_status(self, obj: T, status: Mapping[str, Any]) -> T: ...
    @overload
    async def set_status(self, obj: U, status: Model) -> U: ...
    async def set_status(self, obj: Any, status: Any) -> Any:
        """Replace the status of `obj` unless that would change nothing, and return the result.

        It builds on this reconcile's earlier writes of the object. If someone else has changed it
        since it was read, this raises `Conflict`; let that through, and the reconcile runs again
        on the newer object.

        A new or changed `meta.v1.Condition` in `status.conditions` gets what it lacks of these: the
        generation of `obj`, and a transition time, which moves only when its status changes.
        """
        writes = self._work.writes
        obj, is_changed = with_status(obj, status, writes, self.now)
        return await write_status(self._services, self.client, obj, writes) if is_changed else obj


def context_for(reconcile: _Reconcile, work: Work) -> Context:
    """Nothing of the reconcile may keep the result, which would make a reference cycle."""
    ctx = new_context(Context, work.services, work.client)
    ctx.key, ctx._reconcile, ctx._work = reconcile.key, reconcile, work
    return ctx


async def release_children_of(owner: Resource, ctx: Context) -> None:
    """The clean-up that `Owned(Kind, anywhere=True)` brings."""
    await release_children(ctx._work, owner)


class Clusters(Mapping[str, Context]):
    """A context for each other cluster that is available, by name.

    The set does not change during a reconcile. If a cluster that the reconcile uses becomes
    unavailable, the reconcile is cancelled and runs again without it.
    """

    def __init__(self, reconcile: _Reconcile) -> None:
        self._reconcile = reconcile
        self._others = reconcile.other_clusters()
        self._contexts: dict[str, Context] = {}

    def __iter__(self) -> Iterator[str]:
        self._others.is_meant_for_all = True
        return iter(self._others.available)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str) and name in self.unavailable:
            self._others.missed = name
        return name in self._others.available

    def __getitem__(self, name: str) -> Context:
        if name not in self._contexts:
            self._contexts[name] = context_for(self._reconcile, self._others.work_in(name))
        return self._contexts[name]

    @property
    def unavailable(self) -> list[str]:
        """The clusters that have been added, but are left out for now."""
        return [name for name in self._others.names if name not in self._others.available]

    async def each(self, work: Callable[[Context], Awaitable[V]]) -> dict[str, V]:
        """Run `work` with each cluster's context at once, and return the results by name.

        An error in one cluster stops no other. The first is raised once all have ended.
        """
        results: dict[str, V] = {}
        errors: dict[str, Exception] = {}

        async def run(name: str, ctx: Context) -> None:
            try:
                results[name] = await work(ctx)
            except Exception as error:
                errors[name] = error

        contexts = dict(self)
        async with anyio.create_task_group() as group:
            for name, ctx in contexts.items():
                group.start_soon(run, name, ctx)
        for error in errors.values():
            error.add_note(f"The clusters that failed: {', '.join(errors)}")
            raise error
        return results
