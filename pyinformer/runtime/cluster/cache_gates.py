"""The gates that keep work from caches which are behind the server, or ahead of it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyinformer._async.race import race
from pyinformer.cache import InformerStopped, SharedInformer
from pyinformer.cache.continuity import SUSPECT_POLL_SECONDS
from pyinformer.cache.group import InformerGroup
from pyinformer.client import KubernetesError
from pyinformer.runtime.cluster.cluster import Cluster, Informers
from pyinformer.runtime.cluster.gates import Gate, Permit


def namespace_of(key: str) -> str:
    return key.rpartition("/")[0]


class CaughtUp(Gate):
    """It opens for each permit of `outer` once `informers` show the last holder's writes.

    Each controller has its own for each cluster, so a cache that lags holds up no other.
    """

    def __init__(self, outer: Gate, cluster: Cluster, informers: Informers) -> None:
        super().__init__(outer.fences)
        self.cluster = cluster
        self.informers = informers
        self._outer = outer
        self._open: set[Permit] = set()

    def permit_for(self, key: str) -> Permit | None:
        permit = self._outer.permit_for(key)
        return permit if permit in self._open else None

    def permits(self) -> list[Permit]:
        return [permit for permit in self._outer.permits() if permit in self._open]

    async def open_further(self) -> set[Permit]:
        """Waits until it has opened for new permits, and returns them. Only this opens it."""
        self._open = set(self.permits())
        while not (new := {p for p in self._outer.permits() if not p.is_ending} - self._open):
            await race(*(opened.wait() for opened in self._outer.openings()))
        await self.cluster.catch_up(self.informers, max(permit.since for permit in new))
        self._open |= new
        self.announce_opening()
        return new


class Trusted(Gate):
    """It also refuses a key whose namespace has not been listed, or whose writes would be fenced.

    Both pass by themselves, so such a key is kept until `wait_for` returns.
    """

    def __init__(self, outer: CaughtUp, namespace_of: Callable[[str], str] = namespace_of) -> None:
        super().__init__((*outer.fences, outer.cluster.fence_for(outer.informers)))
        self.outer = outer
        self._groups = [i for i in outer.informers.values() if isinstance(i, InformerGroup)]
        self._namespace_of = namespace_of
        self._polling = asyncio.Lock()

    def admit(self, key: str) -> Permit | None:
        if (self._groups and self._unsynced_for(key)) or self._is_fenced():
            return None
        return self.outer.admit(key)

    def permit_for(self, key: str) -> Permit | None:
        return self.outer.permit_for(key)

    def permits(self) -> list[Permit]:
        return self.outer.permits()

    async def wait_for(self, key: str) -> None:
        for informer in self._unsynced_for(key):
            with suppress(InformerStopped):  # Its namespace or its kind has gone.
                await informer.wait_for_sync()
        async with self._polling:  # Only one of the waiting keys polls.
            while self._is_fenced():
                await asyncio.sleep(SUSPECT_POLL_SECONDS)

    def _is_fenced(self) -> bool:
        try:
            for fence in self.fences:
                fence()
        except KubernetesError:
            return True
        return False

    def _unsynced_for(self, key: str) -> list[SharedInformer[Any]]:
        namespaces = [self._namespace_of(key)]
        members = (group.members_for(namespaces) for group in self._groups if group.is_served)
        return [member for each in members for member in each if not member.has_synced]
