"""Keeping a metadata informer for every kind that the server serves, as kinds come and go."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NoReturn

import anyio

from pyinformer import SharedInformer
from pyinformer.api import DecodeError, Resource, ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apiregistration.v1 import APIService
from pyinformer.client import Discovery, KubernetesError
from pyinformer.runtime import TaskContext

Follow = Callable[[ResourceType, SharedInformer[Resource]], AbstractContextManager[object]]

_PERIOD = 30.0
# Discovery lags behind a change to a CRD or an APIService, so it is repeated after these delays.
_DELAYS_AFTER_CHANGE = (0.2, 1.0, 2.0, 5.0)
# A deleted CRD's watch gets this long to deliver the deletions of its objects.
_REMOVAL_DELAY = 2.0


class DiscoveredKinds:
    """Tracks the kinds that support all of `verbs`, each in its preferred version.

    The context manager `follow(kind, informer)` is entered when a kind appears. It is exited when
    the kind is gone, or with the exception that ends `run`. The metadata informer may be shared,
    and may not have synced yet. A kind is kept while the discovery of its group fails.

    `ignored` lists (group, plural) pairs to skip, and `only` filters the rest at each discovery.
    `on_change` is called after each discovery whose result differs from the previous one, and
    `on_failure` after each periodic one that fails.
    """

    def __init__(
        self,
        ctx: TaskContext,
        verbs: Collection[str],
        follow: Follow,
        *,
        ignored: Collection[tuple[str, str]] = (),
        only: Callable[[ResourceType], bool] = lambda _: True,
        on_change: Callable[[], object] = lambda: None,
        on_failure: Callable[[], object] = lambda: None,
    ) -> None:
        self._ctx = ctx
        # A separate client keeps discovery from queueing behind the controller's writes.
        self._client = ctx.client.derive()
        self._verbs = frozenset(verbs)
        self._follow = follow
        self._ignored = ignored
        self._only = only
        self._on_change = on_change
        self._on_failure = on_failure
        self._discovery = Discovery((), ())
        self._served: dict[tuple[str, str], ResourceType] = {}
        self._followed: dict[ResourceType, ExitStack] = {}
        self._gone_since: dict[ResourceType, float] = {}
        self._refreshing = asyncio.Lock()

    @property
    def kinds(self) -> list[ResourceType]:
        return [kind for kind in self._followed if kind not in self._gone_since]

    def served(self, api_version: str, kind: str) -> ResourceType | None:
        """Looks up a served kind in any version, whether or not it has an informer.

        As in Go's RESTMapper, the kind's name may also be given in lower case.
        """
        return self._served.get((api_version, kind))

    async def run(self) -> NoReturn:
        changed = asyncio.Event()

        def note(*_: Resource) -> None:
            changed.set()

        with ExitStack() as stack:
            stack.push(self._leave_all)
            for kind in CustomResourceDefinition, APIService:
                informer = stack.enter_context(self._ctx.metadata_informer(kind.resource_type))
                handler = informer.add_handler(on_add=note, on_update=note, on_delete=note)
                stack.callback(informer.remove_handler, handler)
            delays = iter(_DELAYS_AFTER_CHANGE)
            while True:
                try:
                    await self.refresh()
                except (KubernetesError, DecodeError) as error:
                    self._ctx.log.warning("cannot discover the server's kinds: %s", error)
                    self._on_failure()
                with anyio.move_on_after(next(delays, _PERIOD)):
                    await changed.wait()
                if changed.is_set():
                    delays = iter(_DELAYS_AFTER_CHANGE)
                    await asyncio.sleep(next(delays))
                    changed.clear()

    async def refresh(self) -> None:
        """Runs discovery now; `run` must be running. Raises if the server does not answer."""
        async with self._refreshing:
            discovery = await self._client.discover()
            before, self._discovery = self._discovery, discovery
            kept = {key: kind for key, kind in self._served.items() if key[0] in discovery.failed}
            self._served = kept | {
                (kind.api_version, name): kind
                for kind in (each.resource_type for each in discovery.kinds)
                for name in (kind.kind.lower(), kind.kind)
            }
            self._follow_only(self._wanted())
            if discovery != before:
                self._on_change()

    def _wanted(self) -> list[ResourceType]:
        wanted = [kind for kind in self.kinds if kind.api_version in self._discovery.failed]
        for served in self._discovery.kinds:
            kind = served.resource_type
            is_ignored = (kind.group, kind.plural) in self._ignored
            if served.preferred and served.verbs >= self._verbs and not is_ignored:
                wanted.append(kind)
        return list(filter(self._only, wanted))

    def _follow_only(self, wanted: list[ResourceType]) -> None:
        now = asyncio.get_running_loop().time()
        for kind in self._followed.keys() - wanted:
            if now - self._gone_since.setdefault(kind, now) >= _REMOVAL_DELAY:
                del self._gone_since[kind]
                self._followed.pop(kind).close()
        for kind in wanted:
            self._gone_since.pop(kind, None)
            if kind not in self._followed:
                stack = self._followed[kind] = ExitStack()
                informer = stack.enter_context(self._ctx.metadata_informer(kind))
                stack.enter_context(self._follow(kind, informer))

    def _leave_all(self, *exc_info: Any) -> None:
        while self._followed:
            self._followed.popitem()[1].__exit__(*exc_info)
