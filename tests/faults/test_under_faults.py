"""Each fault once. `make soak` does the same for longer, in a random order."""

import sys

import pytest

from tests.faults.injections import ALL
from tests.faults.stories import STORIES
from tests.faults.trial import Trial


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_the_invariants_hold_and_the_cluster_converges():
    async with Trial(seed=1).running(standby=True) as trial:
        for fault in ALL:
            await trial.inject(fault)
    assert len(trial.told) == len(STORIES)
    occasions = {"deletions", "collections", "finished Jobs", "bindings", "CIDRs", "writes"}
    assert set(+trial.observer.checked) == {*occasions, "changes of leader"}
