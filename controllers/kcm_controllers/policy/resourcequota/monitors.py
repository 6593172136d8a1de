"""Runs informers for the kinds that some quota limits, and for no others."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import anyio

from kcm_controllers.common.discovery import DiscoveredKinds
from kcm_controllers.policy.resourcequota.evaluators import METERED, Kind, kind_of
from pyinformer import SharedInformer
from pyinformer.api import DecodeError, ResourceType
from pyinformer.client import KubernetesError
from pyinformer.runtime import TaskContext

_VERBS = ("create", "list", "watch", "delete")
_IGNORED = (("", "events"), ("events.k8s.io", "events"), *METERED)


class QuotaMonitors:
    """Keeps an informer for each kind that is `needed` and that the server serves.

    The context manager `follow(kind, informer)` stays entered for as long as the informer is kept.
    """

    def __init__(
        self,
        ctx: TaskContext,
        needed: Callable[[Kind], bool],
        follow: Callable[[Kind, SharedInformer[Any]], AbstractContextManager[object]],
    ) -> None:
        self._ctx = ctx
        self._needed = needed
        self._follow = follow
        self._informers: dict[Kind, list[SharedInformer[Any]]] = {}
        self._changed = asyncio.Event()
        self._discovered = DiscoveredKinds(
            ctx,
            _VERBS,
            lambda kind, informer: self._following(kind_of(kind), informer),
            ignored=_IGNORED,
            only=self._is_counted,
        )

    def get(self, kind: Kind) -> SharedInformer[Any] | None:
        """Returns the kind's informer, or None if there is none or it has not synced."""
        newest = self._informers.get(kind, [])[-1:]
        return newest[0] if newest and newest[0].has_synced else None

    def review(self) -> None:
        """Starts and stops informers soon. Call it when the result of `needed` has changed."""
        self._changed.set()

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._discovered.run)
            group.start_soon(self._update_informers)

    def _is_counted(self, kind: ResourceType) -> bool:
        return bool(kind.namespaced) and self._needed(kind_of(kind))

    @contextmanager
    def _following(self, kind: Kind, informer: SharedInformer[Any]) -> Iterator[None]:
        # When a kind's preferred version changes, the old and new informers briefly run together.
        self._informers.setdefault(kind, []).append(informer)
        try:
            with self._follow(kind, informer):
                yield
        finally:
            self._informers[kind].remove(informer)
            if not self._informers[kind]:
                del self._informers[kind]

    async def _update_informers(self) -> NoReturn:
        with ExitStack() as everything:
            stacks = {kind: everything.enter_context(ExitStack()) for kind in METERED}
            while True:
                await self._changed.wait()
                self._changed.clear()
                for kind, stack in stacks.items():
                    if not self._needed(kind):
                        stack.close()
                    elif kind not in self._informers:
                        informer = stack.enter_context(self._ctx.informer(METERED[kind]))
                        stack.enter_context(self._following(kind, informer))
                # Discovery's own loop logs the failure and retries.
                with suppress(KubernetesError, DecodeError):
                    await self._discovered.refresh()
