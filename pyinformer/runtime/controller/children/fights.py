"""Slowing down when another writer keeps undoing an apply."""

import asyncio
from dataclasses import dataclass

from cachetools import LRUCache

from pyinformer._async.backoff import backoff
from pyinformer.api import Resource
from pyinformer.api.internal import same_content
from pyinformer.runtime.controller.children.managed_fields import entries_of, own_entry, set_by
from pyinformer.runtime.controller.write_log import Identity

_PROMPT_REPAIRS = 5
_PEACE_SECONDS = 10
"""A fight is over once an apply has stood for this long."""
_FIRST_DELAY, _LONGEST_DELAY = 1.0, 60.0
_MAX_FIGHTS = 4096


@dataclass
class _Fight:
    repairs: int
    repaired_at: float
    is_waiting: bool = False

    def goes_on(self, now: float) -> bool:
        return self.is_waiting or now - self.repaired_at < _PEACE_SECONDS


class Fights:
    """One controller's count, for each object, of the repairs that were undone at once."""

    def __init__(self) -> None:
        self._fights: LRUCache[Identity, _Fight] = LRUCache(_MAX_FIGHTS)

    def delay(self, identity: Identity) -> float:
        """The seconds until the same body may be applied again. It may be negative."""
        fight, now = self._fights.get(identity), asyncio.get_running_loop().time()
        if fight is None or fight.repairs < _PROMPT_REPAIRS or not fight.goes_on(now):
            return 0
        fight.is_waiting = True
        pause = backoff(fight.repairs - _PROMPT_REPAIRS + 1, _FIRST_DELAY, _LONGEST_DELAY)
        return fight.repaired_at + pause - now

    def note(self, identity: Identity, before: Resource | None, after: Resource) -> bool:
        """Notes a repeated apply. Returns True for the one from which the delays begin."""
        fight, now = self._fights.pop(identity, None), asyncio.get_running_loop().time()
        repairs = fight.repairs if fight is not None and fight.goes_on(now) else 0
        if before is None or not same_content(before, after):
            self._fights[identity] = _Fight(repairs + 1, now)
            return repairs + 1 == _PROMPT_REPAIRS
        if fight is not None and repairs:
            self._fights[identity] = _Fight(repairs, fight.repaired_at)
        return False


def rival_of(body: Resource, stored: Resource, field_manager: str) -> str:
    """Who has changed what `body` sets, for a message.

    Removing a field leaves no trace in `managedFields`, so then it is the latest other writer.
    """
    entries, wanted = entries_of(stored), body.to_dict()
    ours = own_entry(entries, field_manager, body)
    others = [entry for entry in entries if entry is not ours and entry.subresource != "status"]
    if not others:
        return "another writer"
    rival = max(others, key=lambda e: (bool(set_by(wanted, e.paths - ours.paths)), e.time or ""))
    return f"the field manager {rival.manager!r}"
