"""`make perturb`: the tool on its own test operators, on the examples, and on each of kcm's
controllers. The Go binary plays each plan that kcm fails, and if it passes, the fault is ours."""

import argparse
import asyncio
import logging
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from pyinformer.testing import ControlPlane, assert_resilient
from tests.perturbation.operators.cases import FAULTY, SOUND
from tests.perturbation.trials import EVERY_PLAN, EXAMPLES, KCM, play

TOOL = {f"tool-{case.name}": case for case in (*FAULTY, *SOUND)}
GROUPS = {"tool": TOOL, "examples": EXAMPLES, "kcm": KCM}


@dataclass
class Outcome:
    name: str
    plans: int = 0
    run: int = 0
    missed: int = 0
    ours: dict = field(default_factory=dict)
    """These fail the command. Each has its account."""
    shared: dict = field(default_factory=dict)
    only_go: dict = field(default_factory=dict)
    unrepeated: dict = field(default_factory=dict)


async def try_the_tool(plane, case, outcome, given, say):
    """With every default. A sound operator must pass many times in a row."""
    for round in range(1, 2 if case.difference else given.rounds + 1):
        try:
            report = await assert_resilient(
                plane, case.target, case.steps, seed=round, progress=say
            )
        except AssertionError as error:
            if not case.difference or "To repeat only this plan" not in str(error):
                outcome.ours[f"round {round}"] = str(error)
            return
        outcome.plans += len(report.plans)
        outcome.run += len(report.passed)
        outcome.unrepeated |= report.unrepeated
        if case.difference:
            outcome.ours["every plan"] = "The operator's mistake was not found."


async def try_scenario(plane, scenario, outcome, given, say):
    chosen = {"only": given.only or EVERY_PLAN, "budget": given.budget, "seed": given.seed}
    report = await play(plane, scenario, say, **chosen)
    outcome.plans = len(report.plans)
    outcome.run, outcome.missed = len(report.passed) + len(report.failed), len(report.missed)
    outcome.ours, outcome.unrepeated = dict(report.failed), report.unrepeated
    if scenario.operator is not None or not scenario.is_in_go or not (report.failed or given.go):
        return
    only = list(report.failed)
    if given.go:
        only = [*report.passed, *only] if given.budget else chosen["only"]
    go = await play(plane, scenario, lambda text: say(f"Go: {text}"), in_go=True, only=only)
    outcome.shared = {id: outcome.ours.pop(id) for id in report.failed if id in go.failed}
    outcome.only_go = {id: account for id, account in go.failed.items() if id in report.passed}
    for id in outcome.ours.keys() - set(go.passed):
        outcome.ours[id] += "\nThe Go binary never came to this fault."


async def try_one(name, given):
    def say(text):
        if given.verbose or not text.endswith(" passed"):
            print(f"{name}: {text}", flush=True)

    outcome, scenario = Outcome(name), (TOOL | EXAMPLES | KCM)[name]
    try:
        flags = () if name in TOOL else scenario.server_flags
        async with ControlPlane(scheduler=name in EXAMPLES, api_server_args=flags) as plane:
            attempt = try_the_tool if name in TOOL else try_scenario
            await attempt(plane, scenario, outcome, given, say)
    except AssertionError as error:
        outcome.ours["the calm runs"] = str(error)
    except Exception:
        outcome.ours["the harness"] = traceback.format_exc()
    for who, accounts in ("ours", outcome.ours), ("Go's too", outcome.shared):
        for id, account in accounts.items():
            print(f"\n{name}, {id}, {who}:\n{account}\n", flush=True)
    for who, accounts in ("only Go's", outcome.only_go), ("in one run", outcome.unrepeated):
        for id, account in accounts.items() if given.verbose else ():
            print(f"\n{name}, {id}, {who}:\n{account}\n", flush=True)
    return outcome


def in_a_process(name, given):
    logging.getLogger("pyinformer").setLevel(logging.ERROR)  # The nodes miss a restarting server.
    return asyncio.run(try_one(name, given))


def parse():
    parser = argparse.ArgumentParser(prog="make perturb", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a scenario, or tool, examples or kcm")
    add("--only", action="append", metavar="PLAN", help="a plan's id, or a kind of plan")
    add("--budget", type=int, help="the most plans for each example and controller")
    add("--seed", type=int, default=0, help="picks the plans of a budget")
    add("--go", action="store_true", help="have the Go binary play the plans that kcm passes too")
    add("--rounds", type=int, default=20, help="how often each sound operator must pass")
    add("--workers", type=int, default=3, help="how many scenarios are played at once")
    add("--verbose", action="store_true")
    given = parser.parse_args()
    given.names = [each for name in given.names or GROUPS for each in GROUPS.get(name, [name])]
    if unknown := set(given.names) - {*TOOL, *EXAMPLES, *KCM}:
        parser.error(
            f"there is no {', '.join(unknown)}; there are {', '.join(TOOL | EXAMPLES | KCM)}"
        )
    return given


def main():
    given, began = parse(), time.monotonic()
    with ProcessPoolExecutor(given.workers) as pool:
        outcomes = list(pool.map(partial(in_a_process, given=given), given.names))
    run, missed = sum(each.run for each in outcomes), sum(each.missed for each in outcomes)
    plans, minutes = sum(each.plans for each in outcomes), (time.monotonic() - began) / 60
    print(f"\n{run} of {plans} plans in {minutes:.0f} minutes; {missed} never came to their fault")
    for title, attribute in {
        "Harm in one run of three": "unrepeated",
        "Only the Go binary fails": "only_go",
        "Both fail": "shared",
        "OUR FAULTS": "ours",
    }.items():
        lines = [
            f"  {each.name}: {' '.join(found)}"
            for each in outcomes
            if (found := getattr(each, attribute))
        ]
        print(*([f"{title}:", *lines] if lines else []), sep="\n", end="\n" if lines else "")
    return 1 if any(each.ours for each in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
