"""The benchmark's rough cases, smaller and without their time limits."""

import math

import pytest

from benchmarks.load.stage import GO_BINARY, KCM
from benchmarks.rough.cases import BY_AREA
from benchmarks.rough.stage import run_cases

TESTED = {area: [case for case in cases if case.in_tests] for area, cases in BY_AREA.items()}


@pytest.mark.parametrize("area", [area for area, cases in TESTED.items() if cases])
async def test_the_lease_is_kept_and_the_bystander_is_served(area, pytestconfig):
    peer = KCM if pytestconfig.getoption("manager") == "kcm" else GO_BINARY
    # The Go garbage collector queues each of the 10,000 absent owners ahead of the bystander, and
    # takes minutes over them. There the bystander gives up, as it does in the benchmark.
    longest_wait = 10 if (peer, area) == (GO_BINARY, "lifecycle") else math.inf
    run = await run_cases(peer, TESTED[area], 0.1, longest_wait)
    assert run.kept_lease
    assert {name for name, waits in run.waits.items() if waits} == {c.name for c in TESTED[area]}
    assert "Traceback (most recent call last)" not in run.log
