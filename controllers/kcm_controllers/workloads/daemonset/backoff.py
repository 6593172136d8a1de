"""Replacing a failed pod more slowly each time that the pod on the same node has failed."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from pyinformer.api import Resource

_FIRST_WAIT = timedelta(seconds=1)


class _Wait(NamedTuple):
    since: datetime
    length: timedelta


class Backoff:
    """For each owner, the nodes on which a failed pod was lately removed.

    The first removal is free, and the wait before the next doubles from a second up to `longest`.
    A node is forgotten after twice that time, and all are when the owner's spec changes.
    """

    def __init__(self, longest: timedelta) -> None:
        self._longest = longest
        self._owners: dict[str, tuple[tuple[str, int], dict[str, _Wait]]] = {}

    def held(self, owner: Resource, now: datetime) -> dict[str, float]:
        """The nodes on which a failed pod must stay for now, and for how many seconds."""
        return {
            node: left
            for node, wait in self._waits(owner, now).items()
            if (left := (wait.since + wait.length - now).total_seconds()) > 0
        }

    def note(self, owner: Resource, nodes: Iterable[str], now: datetime) -> None:
        """Record that the failed pods on these nodes are being removed."""
        waits = self._waits(owner, now)
        for node in set(nodes):
            length = 2 * waits[node].length if node in waits else _FIRST_WAIT
            waits[node] = _Wait(now, min(length, self._longest))
        self._owners[owner.key] = _edition(owner), waits

    def forget(self, key: str) -> None:
        self._owners.pop(key, None)

    def _waits(self, owner: Resource, now: datetime) -> dict[str, _Wait]:
        edition, waits = self._owners.get(owner.key, (None, {}))
        if edition != _edition(owner):
            return {}
        return {node: w for node, w in waits.items() if now - w.since <= 2 * self._longest}


def _edition(owner: Resource) -> tuple[str, int]:
    return owner.uid, owner.metadata.generation
