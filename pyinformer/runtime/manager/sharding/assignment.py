"""Who should hold each shard, and what one replica must do next. Nothing here does any I/O.

Only a member's Lease is renewed. A shard's Lease names a member, and is held for as long as that
member's is. A member that has expired is first evicted by a write to its own Lease, which fails if
a renewal came before it and makes any later one fail. Every write is conditional on the version
that was seen, so a view that lags can delay a step but never make it unsafe.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from pyinformer.runtime.manager.sharding.shards import stable_hash

TASKS = -1
"""The number that stands for the Lease of the background tasks, which stays with its holder."""


@lru_cache(maxsize=8)
def fair_shares(shards: int, members: frozenset[str]) -> list[str]:
    """Each shard's member, by rendezvous hashing. No member has two shards more than another."""
    share, spare = divmod(shards, len(members))
    pairs = [(shard, member) for shard in range(shards) for member in members]
    chosen, load = [""] * shards, Counter[str]()
    for shard, member in sorted(pairs, key=lambda pair: stable_hash(f"{pair[0]}/{pair[1]}")):
        if not chosen[shard] and load[member] < share + (spare > 0):
            chosen[shard] = member
            load[member] += 1
            spare -= load[member] > share
    return chosen


class ShardStep(NamedTuple):
    """`release` ends the work first, and `abandon` ends it at once and writes nothing."""

    action: Literal["claim", "release", "abandon", "delete"]
    shard: int
    version: str
    """The version of the Lease that the write needs. It is empty if there is no Lease."""


class MemberStep(NamedTuple):
    action: Literal["evict", "delete"]
    member: str
    version: str


@dataclass(frozen=True)
class _Member:
    version: str
    has_left: bool
    expires: float
    is_syncing: bool = False


class _Shard(NamedTuple):
    holder: str = ""
    version: str = ""


class LeaseTable:
    """What one replica has seen of the Leases, which must reach it in the server's order.

    No timestamp is compared with a clock: a member has expired once its Lease has been seen
    unchanged for its duration. A Lease that someone deletes counts as it last was.
    """

    def __init__(self, me: str, shards: int, duration: float) -> None:
        self._me = me
        self._count = shards
        self._duration = duration
        self._members: dict[str, _Member] = {}
        self._shards: dict[int, _Shard] = {}

    def see_member(
        self,
        name: str,
        version: str,
        has_left: bool,
        duration: float,
        now: float,
        is_syncing: bool = False,
    ) -> None:
        self._members[name] = _Member(version, has_left, now + duration, is_syncing)

    def see_member_deleted(self, name: str, now: float) -> None:
        member = self._members[name]
        self._members[name] = replace(member, version="", expires=now + self._duration)

    def see_shard(self, shard: int, holder: str, version: str, now: float) -> None:
        self._shards[shard] = _Shard(holder, version)
        if holder:
            self._members.setdefault(holder, _Member("", False, now + self._duration))

    def see_shard_deleted(self, shard: int) -> None:
        self._shards[shard] = self._shards[shard]._replace(version="")

    @property
    def members(self) -> frozenset[str]:
        present = self._members.items()
        return frozenset(name for name, each in present if each.version and not each.has_left)

    def has_working_member(self, now: float) -> bool:
        present = map(self._members.__getitem__, self.members)
        return any(not each.is_syncing and each.expires > now for each in present)

    def holder_of(self, shard: int, now: float) -> str:
        """The member that may still be at work on the shard, or "" if it is free."""
        holder = self._shards.get(shard, _Shard()).holder
        member = self._members.get(holder)
        is_gone = member is None or member.has_left or (not member.version and now > member.expires)
        return "" if is_gone else holder

    def next_expiry(self, now: float) -> float:
        times = (each.expires for each in self._members.values() if each.expires > now)
        return min(times, default=math.inf)

    def steps(self, working_on: Collection[int], now: float) -> Iterator[ShardStep | MemberStep]:
        if self._me not in (members := self.members):
            return
        yield from self._member_steps(TASKS in working_on, now)
        # A member whose caches have not all synced gets shards only if no other can do better.
        able = frozenset(name for name in members if not self._members[name].is_syncing) or members
        wanted = fair_shares(self._count, able)
        for shard in sorted({TASKS, *range(self._count), *self._shards}):
            holder, version = self.holder_of(shard, now), self._shards.get(shard, _Shard()).version
            if shard == TASKS:
                is_wanted = self._me in able or shard in working_on
            else:
                is_wanted = shard < self._count and wanted[shard] == self._me
            if shard in working_on and holder != self._me:
                yield ShardStep("abandon", shard, version)
            elif holder == self._me and not is_wanted:
                yield ShardStep("release", shard, version)
            elif holder in ("", self._me) and is_wanted:
                # A Lease may name this replica from a write whose reply was lost. Only another
                # write shows that this is still so.
                if shard not in working_on or not version:
                    yield ShardStep("claim", shard, version)
            elif shard >= self._count and version and not holder and TASKS in working_on:
                yield ShardStep("delete", shard, version)

    def _member_steps(self, cleans_up: bool, now: float) -> Iterator[MemberStep]:
        holders = {shard.holder for shard in self._shards.values() if shard.version}
        for name, member in list(self._members.items()):
            if not member.version:
                if (member.has_left or now > member.expires) and name not in holders:
                    del self._members[name]
            elif member.has_left:
                if cleans_up and name not in holders:
                    yield MemberStep("delete", name, member.version)
            elif now > member.expires and name != self._me:
                yield MemberStep("evict", name, member.version)
