"""What is measured in each case, and what kcm must reach."""

import sys
from collections.abc import Collection, Iterator
from functools import partial

from benchmarks.load.measures import CPU, RSS
from benchmarks.load.stage import GO_BINARY, KCM
from benchmarks.measures import Lookup, Results, Target, of_peer, ratio
from benchmarks.rough.cases import BY_AREA
from benchmarks.rough.stage import START, run_cases

ALL = "rough"
STALL, WAIT = "longest stall, ms", "bystander's longest wait, s"

_LONGEST_WAIT = 20
_CASES = {case.name: case for cases in BY_AREA.values() for case in cases}
NAMES = [ALL, *_CASES]


async def measure(chosen: Collection[str], scale: float) -> Results:
    """Each case takes so long that it gets one round."""
    results: Results = {}
    for name, case in _CASES.items():
        if name not in chosen and ALL not in chosen:
            continue
        for peer in KCM, GO_BINARY:
            run = await run_cases(peer, [case], scale, _LONGEST_WAIT)
            figures = {
                STALL: run.longest_stall * 1e3,
                RSS: run.peak_rss / 2**20,
                CPU: run.cpu,
                WAIT: max(run.waits[name]),
                **run.timings,
            }
            for figure, value in figures.items():
                results.setdefault(name, {}).setdefault(figure, {})[peer.name] = [value]
            rounded = {figure: round(value, 1) for figure, value in figures.items()}
            print(f"{name}, {peer.name}: {rounded}", file=sys.stderr)
            for line in run.log.splitlines():
                if "event loop was blocked" in line:
                    print(f"  {line}", file=sys.stderr)
    return results


def _later_than_go(name: str, lookup: Lookup) -> list[float]:
    return [max(0, lookup(name, START, KCM)[0] - lookup(name, START, GO_BINARY)[0])]


def targets(results: Results) -> Iterator[Target]:
    for name in filter(results.__contains__, _CASES):
        for figure, most in {STALL: 250, WAIT: 5, **_CASES[name].limits}.items():
            yield Target(f"{name}: {figure}", of_peer(name, figure, KCM), most=most)
        later = partial(_later_than_go, name)
        yield Target(f"{name}: first service, s after Go's", later, most=5)
        yield Target(f"{name}: RSS to Go's", ratio(RSS, (name, KCM), (name, GO_BINARY)), most=2)
