"""Run the benchmarks: every peer of every scenario once, round after round."""

import argparse
import sys
from collections.abc import Sequence

from benchmarks import report, server_cost, shapes
from benchmarks.limit import measures as limit
from benchmarks.load import measures as load
from benchmarks.measures import FIGURES, Results, Scenario, scenarios
from benchmarks.rough import measures as rough
from benchmarks.sharding import measures as sharding
from benchmarks.stage import GO_PEER, ROOT, BenchmarkError, run_once
from benchmarks.twins import diff
from benchmarks.twins import measures as twins
from pyinformer.cli import run_command
from pyinformer.testing import ControlPlaneError


async def measure(chosen: Sequence[Scenario], rounds: int) -> Results:
    results: Results = {s.name: {figure: {} for figure in s.figures} for s in chosen}
    for number in range(rounds):
        for scenario in chosen:
            print(f"round {number + 1} of {rounds}: {scenario.name}", file=sys.stderr)
            entrants = list(scenario.entrants.items())
            for peer, workload in entrants[:: -1 if number % 2 else 1]:
                run = await run_once(peer, workload, scenario.task)
                for figure, by_peer in results[scenario.name].items():
                    by_peer.setdefault(peer.name, []).append(FIGURES[figure](run))
    return results


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size, up to 20")
    given = parser.parse_args()
    if given.rounds < 1 or not 0 < given.scale <= 20:
        parser.error("--rounds must be at least 1, and --scale above 0 and at most 20")
    known = {scenario.name: scenario for scenario in scenarios(given.scale)}
    loads = load.loads(given.scale)
    names = [*known, *loads, *rough.NAMES, *sharding.NAMES]
    names += [twins.NAME, diff.NAME, server_cost.NAME, *shapes.NAMES, *limit.NAMES]
    if unknown := set(given.only) - set(names):
        parser.error(f"no scenario {unknown.pop()!r}; there are: {'; '.join(names)}")
    chosen = given.only or names
    if {*known, twins.NAME} & {*chosen} and not GO_PEER.exists():
        parser.error("the peers are not built; run `make bench`")

    async def run() -> None:
        results = await measure([known[name] for name in chosen if name in known], given.rounds)
        for name in filter(loads.__contains__, chosen):
            results |= await load.measure(name, loads[name], given.rounds)
        results |= await rough.measure(chosen, given.scale)
        results |= await sharding.measure(chosen, given.rounds, given.scale)
        if twins.NAME in chosen:
            results |= await twins.measure(given.rounds, given.scale)
        if diff.NAME in chosen:
            results |= await diff.measure(given.scale)
        if server_cost.NAME in chosen:
            results |= await server_cost.measure(given.rounds, given.scale)
        results |= await shapes.measure(chosen, given.rounds, given.scale)
        results |= await limit.measure(chosen, given.scale)
        report.print_tables(results)
        report.write_json(results, GO_PEER.with_name("results.json"), given.scale)
        if not given.only and given.scale == 1:
            report.draw_chart(results, ROOT / "docs" / "throughput.svg")

    return run_command("benchmarks", run, (BenchmarkError, ControlPlaneError))


if __name__ == "__main__":
    sys.exit(main())
