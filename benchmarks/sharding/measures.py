"""What is measured of a sharded operator, and what it must reach."""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from functools import partial

from benchmarks.measures import OURS, Lookup, Results, Target, of_peer
from benchmarks.sharding.replica import SHARDING
from benchmarks.sharding.stage import Stage, staged
from benchmarks.stage import BenchmarkError
from pyinformer.testing import eventually

Figures = AsyncIterator[tuple[str, float]]

ALL = "sharding"
JOIN, LEAVE, KILL = "pause at a join, s", "pause at a SIGTERM, s", "pause at a kill, s"
SPEED_UP = "rate of two replicas, to one's"
CACHE, RECONCILES = "largest cache of four, to one's", "most reconciles of four, to one's"

_PERIOD, _COST, _RATE_SECONDS = 0.1, 0.005, 5


async def _longest_pause(stage: Stage, keys: int, since: float) -> float:
    """The longest time between two reconciles of a key, once every key is served again."""
    await stage.until_balanced()
    settled = time.monotonic()

    async def all_have_resumed() -> bool:
        await stage.reports()
        return len({key for when, key in stage.began if when > settled}) == keys

    await eventually(all_have_resumed, 60)
    last: dict[str, float] = {}
    longest = 0.0
    for when, key in sorted(stage.began):
        if when > since:
            longest = max(longest, when - last.get(key, when))
        last[key] = when
    stage.began = [(when, key) for key, when in last.items()]
    return longest


async def hand_over(stage: Stage, rounds: int, scale: float) -> Figures:
    keys = len(await stage.create(50, 1))
    await stage.start(0, _PERIOD)
    await _longest_pause(stage, keys, 0)
    for _ in range(rounds):
        for figure, gracefully in (LEAVE, True), (KILL, False):
            since = time.monotonic()
            await stage.start(0, _PERIOD)
            yield JOIN, await _longest_pause(stage, keys, since)
            since = time.monotonic()
            await stage.stop(gracefully=gracefully)
            yield figure, await _longest_pause(stage, keys, since)


async def _rate(stage: Stage, seconds: float) -> float:
    await asyncio.sleep(seconds / 5)
    since = time.monotonic()
    await asyncio.sleep(seconds)
    await stage.reports()
    return sum(since <= when < since + seconds for when, _ in stage.began) / seconds


async def cpu_bound(stage: Stage, rounds: int, scale: float) -> Figures:
    await stage.create(50, 1)
    await stage.start(_COST, 0)
    for _ in range(rounds):
        one = await _rate(stage, _RATE_SECONDS * scale)
        await stage.start(_COST, 0)
        two = await _rate(stage, _RATE_SECONDS * scale)
        await stage.stop(gracefully=True)
        await stage.until_balanced()
        yield "reconciles a second, one replica", one
        yield SPEED_UP, two / one


async def _costs(stage: Stage, keys: list[tuple[str, str]]) -> list[tuple[int, float]]:
    """Changes these objects, and returns each replica's reconciles and CPU seconds for that."""
    before = await stage.until_quiet()
    await stage.write(keys)
    pairs = zip(before, await stage.until_quiet(), strict=True)
    costs = [(new.reconciles - old.reconciles, new.cpu - old.cpu) for old, new in pairs]
    if (done := sum(reconciles for reconciles, _ in costs)) != len(keys):
        raise BenchmarkError(f"{len(keys)} changes caused {done} reconciles")
    return costs


async def shares(stage: Stage, rounds: int, scale: float) -> Figures:
    """Filling the server takes so long that this gets one round."""
    keys = await stage.create(200, max(1, round(100 * scale)))
    changed = keys[: max(200, len(keys) // 5)]

    async def all_are_reconciled() -> bool:
        reports = await stage.reports(with_store=True)
        have_caught_up = all(each.reconciles >= each.stored > 0 for each in reports)
        return have_caught_up and sum(each.stored for each in reports) == len(keys)

    await stage.start(0)
    await eventually(all_are_reconciled, 120)
    ((_, cpu),) = await _costs(stage, changed)
    (alone,) = await stage.reports(with_store=True)
    yield "CPU µs for a change of its own", cpu / len(changed) * 1e6
    yield "RSS of one replica, MiB", alone.rss / 2**20

    for _ in range(3):
        await stage.start(0)
    await eventually(all_are_reconciled, 120)
    costs = await _costs(stage, changed)
    reports = await stage.reports(with_store=True)
    yield CACHE, max(each.stored for each in reports) / alone.stored
    yield RECONCILES, max(reconciles for reconciles, _ in costs) / len(changed)
    yield "most CPU of four, to one's", max(used for _, used in costs) / cpu
    yield "RSS of the last to join, MiB", reports[-1].rss / 2**20

    others = [key for key in changed if key[0] not in reports[-1].namespaces]
    since = time.monotonic()
    *_, (_, cpu) = await _costs(stage, others)
    yield "CPU µs for another replica's change", cpu / len(others) * 1e6

    # A replica renews its Leases meanwhile, which matters once the changes cost nothing.
    seconds, (*_, before) = time.monotonic() - since, await stage.reports()
    await asyncio.sleep(seconds)
    *_, after = await stage.reports()
    yield (
        "the same, less the CPU of a replica at rest",
        (cpu - after.cpu + before.cpu) / len(others) * 1e6,
    )


SCENARIOS: dict[str, Callable[[Stage, int, float], Figures]] = {
    "hand-over": hand_over,
    "CPU-bound replicas": cpu_bound,
    "four replicas": shares,
    "whole watches on 1.37": shares,
    "sharded watches on 1.37": shares,
}
_SHARDS_LISTS = {"whole watches on 1.37": False, "sharded watches on 1.37": True}
NAMES = [ALL, *SCENARIOS]


async def measure(chosen: Collection[str], rounds: int, scale: float) -> Results:
    results: Results = {}
    for name, scenario in SCENARIOS.items():
        if name in chosen or ALL in chosen:
            values = defaultdict[str, list[float]](list)
            async with staged(_SHARDS_LISTS.get(name)) as stage:
                async for figure, value in scenario(stage, rounds, scale):
                    print(f"{name}: {figure}: {value:.3g}", file=sys.stderr)
                    values[figure].append(value)
            results[name] = {figure: {OURS.name: each} for figure, each in values.items()}
    return results


def _longest(figure: str, lookup: Lookup) -> list[float]:
    return [max(lookup("hand-over", figure, OURS))]


TARGETS = [
    Target(f"longest {JOIN}", partial(_longest, JOIN), most=2),
    Target(f"longest {LEAVE}", partial(_longest, LEAVE), most=2),
    Target(f"longest {KILL}", partial(_longest, KILL), most=SHARDING.lease_duration + 5),
    Target(SPEED_UP, of_peer("CPU-bound replicas", SPEED_UP, OURS), least=1.7),
    Target(CACHE, of_peer("four replicas", CACHE, OURS), most=0.4),
    Target(RECONCILES, of_peer("four replicas", RECONCILES, OURS), most=0.4),
]
