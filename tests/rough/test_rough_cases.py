"""The benchmark's rough cases, smaller and without their time limits."""

import pytest

from benchmarks.load.stage import GO_BINARY, KCM
from benchmarks.rough.cases import BY_AREA
from benchmarks.rough.stage import run_cases

TESTED = {area: [case for case in cases if case.in_tests] for area, cases in BY_AREA.items()}


@pytest.mark.parametrize("area", [area for area, cases in TESTED.items() if cases])
async def test_the_lease_is_kept_and_the_bystander_is_served(area, pytestconfig):
    peer = KCM if pytestconfig.getoption("manager") == "kcm" else GO_BINARY
    run = await run_cases(peer, TESTED[area], scale=0.1)
    assert run.kept_lease
    assert {name for name, waits in run.waits.items() if waits} == {c.name for c in TESTED[area]}
    assert "Traceback (most recent call last)" not in run.log
