"""Random sequences of user actions leave the same objects under both managers."""

import asyncio

import pytest

from tests.comparison.area import all_areas
from tests.comparison.cluster import both_clusters
from tests.comparison.sequence import Sequence

_AT_ONCE = 30


async def test_both_managers_leave_the_same_objects(pytestconfig, tmp_path):
    areas = all_areas()
    with_actions = [name for name, area in areas.items() if area.actions]
    names = pytestconfig.getoption("areas") or with_actions
    if unknown := set(names) - set(with_actions):
        pytest.fail(f"--areas: {sorted(unknown)} is not among {with_actions}", pytrace=False)
    seeds, steps = pytestconfig.getoption("seeds"), pytestconfig.getoption("steps")
    room = asyncio.Semaphore(_AT_ONCE)

    async def run(name, seed):
        async with room:
            if report := await Sequence(name, areas[name], seed).run(clusters, steps):
                print(report, end="\n\n", flush=True)
                return f"{name}-{seed} differs"
            return None

    async with both_clusters(list(areas.values()), tmp_path) as clusters:
        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(run(name, seed)) for seed in seeds for name in names]
        problems = [each.result() for each in runs if each.result()]
        problems += [line for each in clusters for line in each.manager.take_problems()]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
