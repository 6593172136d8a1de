import pytest

from tests.faults.invariants import Violation
from tests.faults.sharded.trial import FAULTS, ShardedTrial, check_journal


async def test_no_key_is_shared_and_everything_converges_through_each_fault():
    trial = ShardedTrial(seed=1)
    async with trial.running():
        for fault in FAULTS:
            await trial.inject(fault)
    assert trial.checked["hand-overs of a namespace"] >= 10
    assert min(trial.checked[what] for what in ("reconciled", "cleaned", "wrote")) > 0


@pytest.mark.parametrize(
    ("story", "complaint"),
    [
        ("a began reconcile:n/x, b began reconcile:n/x", "while a was at it"),
        ("a began daemon:n/x, a stopped all, b began daemon:n/x, a began daemon:n/x", "while b"),
        ("a began reconcile:n/x, a stopped all, b began reconcile:n/y, a wrote n", "after b"),
    ],
)
def test_the_journal_check_sees_violations(story, complaint):
    lines = [(when, *line.split()) for when, line in enumerate(story.split(", "))]
    check_journal(lines[:-1])
    with pytest.raises(Violation, match=complaint):
        check_journal(lines)
