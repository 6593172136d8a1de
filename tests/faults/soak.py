"""`make soak`: faults on a leader and its standby, one kcm's memory, and sharded replicas."""

import argparse
import asyncio
import logging
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from tests.faults import memory
from tests.faults.injections import ALL, SURVIVABLE
from tests.faults.invariants import Violation
from tests.faults.sharded.trial import FAULTS, ShardedTrial
from tests.faults.trial import Trial

_SAMPLE_SECONDS = 2


async def _inject_for(minutes, trial, faults, longest_calm):
    """In shuffled rounds, so that even a short run meets most of them."""
    end, due = time.monotonic() + 60 * minutes, []
    while time.monotonic() < end:
        due = due or trial.random.sample(faults, len(faults))
        await trial.inject(due.pop())
        await asyncio.sleep(min(trial.random.uniform(0, longest_calm), end - time.monotonic()))


async def faults(trial, minutes):
    async with trial.running(standby=True):
        await _inject_for(minutes, trial, ALL, 10)
    return True, _figures(trial)


async def rss(trial, minutes):
    samples = []

    async def sample(copy):
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            if copy.starts > 1:
                raise Violation("the kcm whose memory is measured has exited")
            if copy.leads:
                samples.append(int(copy.status("VmRSS") or 0) / 1024)

    async with trial.running(standby=False), asyncio.TaskGroup() as group:
        sampler = group.create_task(sample(trial.copies[0]))
        await _inject_for(minutes, trial, SURVIVABLE, 30)
        sampler.cancel()
    step = max(len(samples) // 15, 1)
    course = (f"{median(samples[at : at + step]):.1f}" for at in range(0, len(samples), step))
    if minutes < memory.SHORTEST_MINUTES:
        passed, verdict = True, f"not judged in under {memory.SHORTEST_MINUTES} minutes"
    else:
        passed = memory.is_flat(samples)
        verdict = f"{'flat' if passed else 'NOT FLAT'}, at a limit of {memory.TOLERANCE:.0%}"
    return passed, [
        *_figures(trial),
        f"RSS in MiB, every {step * _SAMPLE_SECONDS} s: {' '.join(course)}",
        f"from the middle third to the last: {memory.growth(samples):+.1%}; {verdict}",
    ]


async def shards(trial, minutes):
    async with trial.running():
        await _inject_for(minutes, trial, FAULTS, 10)
    return True, [f"faults: {listed(trial.injected)}", f"checks: {listed(trial.checked)}"]


def listed(counts):
    return f"{counts.total()} ({', '.join(f'{n} {what}' for what, n in counts.most_common(10))})"


def _figures(trial):
    return [
        f"faults: {listed(trial.injected)}",
        f"starts of kcm: {sum(copy.starts for copy in trial.copies)}",
        f"stories: {listed(trial.told)}",
        f"objects created: {listed(trial.observer.created)}",
        f"checks: {listed(trial.observer.checked)}",
    ]


def _run(part, seed, minutes):
    logging.getLogger("pyinformer").setLevel(logging.ERROR)  # The nodes miss a restarting server.
    say = partial(print, f"{part.__name__:6}", flush=True)
    trial = ShardedTrial(seed, say) if part is shards else Trial(seed, is_long=True, say=say)
    try:
        return asyncio.run(part(trial, minutes))
    except Violation as violation:
        say(violation)
        return False, [str(violation).partition("\n")[0]]


def main():
    parser = argparse.ArgumentParser(prog="make soak")
    parser.add_argument("minutes", metavar="MINUTES", type=float)
    parser.add_argument(
        "seed", metavar="SEED", type=int, nargs="?", default=random.randrange(10**6)
    )
    given = parser.parse_args()
    if not 1 <= given.minutes <= 24 * 60:
        parser.error("MINUTES must be from 1 to 1440")
    print(f"seed {given.seed}, {given.minutes:g} minutes", flush=True)
    parts = faults, rss, shards
    with ProcessPoolExecutor(len(parts)) as pool:
        runs = {part: pool.submit(_run, part, given.seed, given.minutes) for part in parts}
    for part, run in runs.items():
        passed, lines = run.result()
        print(f"\n{part.__name__}, seed {given.seed}: {'passed' if passed else 'FAILED'}")
        print(*(f"  {line}" for line in lines), sep="\n")
    return 0 if all(run.result()[0] for run in runs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
