"""The order of the work: calm runs, then the plans, then a second look at what went wrong.

A first attempt is hasty and shares the machine. So nothing is reported until a patient calm run has
shown that the reference is final, and the plan has failed again, alone and with full patience.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyinformer.testing.perturbation.calm import Calm, together
from pyinformer.testing.perturbation.planning import chosen, offered, plans_for
from pyinformer.testing.perturbation.plans import Plan
from pyinformer.testing.perturbation.report import Deviation, ResilienceReport, indented
from pyinformer.testing.perturbation.restores import Restore, restore_for
from pyinformer.testing.perturbation.run import Inconclusive, Run, Scenario

_LANES = min(3 * (os.cpu_count() or 1), 12)
_BATCH = 48
"""The runs of a batch hide each other's namespaces, in a selector that must stay short."""
_LONGEST_QUIET = 3

_Trouble = Deviation | Inconclusive


@dataclass(frozen=True, kw_only=True)
class Choices:
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    ignore: Sequence[str] = ()
    budget: int | None = None
    seed: int = 0
    keeps_going: bool = False
    """Whether the other plans are still run after one has failed."""


class Search:
    def __init__(self, scenario: Scenario, choices: Choices, say: Callable[[str], object]) -> None:
        self._scenario, self._choices, self._say = scenario, choices, say
        self._calm = Calm(scenario, choices.ignore, say)
        self._patience = scenario.operator.patience
        self._first_patience = self._patience / 4
        self._pending: deque[Plan] = deque()
        self._total = 0
        self._report = ResilienceReport()

    @property
    def _goes_on(self) -> bool:
        return self._choices.keeps_going or not self._report.failed

    async def run(self) -> ResilienceReport:
        began = time.monotonic()
        await self._calm.learn(max(self._patience / 5, self._calm.quiet))
        self._plan()
        while self._pending and self._goes_on:
            is_restore = isinstance(self._pending[0], Restore)
            for plan, trouble in await (self._try_restores if is_restore else self._try_batch)():
                is_planned_anew = any(each.id == plan.id for each in self._pending)
                if self._goes_on and not is_planned_anew and plan.id in self._report.plans:
                    await self._look_again(plan, trouble)
        self._report.seconds = time.monotonic() - began
        return self._report

    def _plan(self) -> None:
        choices, report, calm = self._choices, self._report, self._calm
        plans = offered(plans_for(calm.runs, calm.reference.naming), choices.only)
        report.plans = [plan.id for plan in plans]
        report.passed, report.missed = [], []  # They were judged by an earlier reference.
        plans = chosen(plans, choices.only, choices.skip, choices.budget, choices.seed)
        self._total = len(plans)
        plans.sort(key=lambda plan: plan.name if isinstance(plan, Restore) else "")
        self._pending = deque(plan for plan in plans if plan.id not in report.failed)
        self._first_patience = min(max(self._first_patience, calm.quiet), self._patience)
        how = "side by side" if calm.is_side_by_side else "one at a time"
        self._say(f"running {len(plans)} of {len(report.plans)} plans, {how}")

    def _hasty_runs(self, count: int) -> list[Run]:
        quiet = min(self._calm.quiet, _LONGEST_QUIET)
        return self._calm.new_runs(count, quiet, self._first_patience)

    async def _try_batch(self) -> list[tuple[Plan, _Trouble]]:
        """Runs some of the pending plans, and returns those that need a second look."""
        lanes, size = (_LANES, _BATCH) if self._calm.is_side_by_side else (1, 1)
        runs, pending = self._hasty_runs(min(len(self._pending), size)), self._pending
        suspects: list[tuple[Plan, _Trouble]] = []

        async def lane() -> None:
            while runs and pending and not isinstance(pending[0], Restore):
                if suspects and not self._choices.keeps_going:
                    return
                plan, run = pending.popleft(), runs.pop(0)
                if trouble := await _attempt(plan, run):
                    suspects.append((plan, trouble))
                else:
                    self._record(plan, run.has_met_fault)

        await together(lane() for _ in range(lanes))
        return suspects

    async def _try_restores(self) -> list[tuple[Plan, _Trouble]]:
        size, name = _LANES if self._calm.is_side_by_side else 1, self._pending[0].name
        group: list[Plan] = []
        while self._pending and self._pending[0].name == name and len(group) < size:
            group.append(self._pending.popleft())
        runs, suspects = self._hasty_runs(len(group)), []
        troubles = await self._attempt_together(group, runs)
        for plan, run, trouble in zip(group, runs, troubles, strict=True):
            if trouble:
                suspects.append((plan, trouble))
            else:
                self._record(plan, run.has_met_fault)
        return suspects

    async def _attempt_together(self, plans: list[Plan], runs: list[Run]) -> list[_Trouble | None]:
        plans = [plan.seated() if isinstance(plan, Restore) else plan for plan in plans]
        restores = [plan for plan in plans if isinstance(plan, Restore)]
        restore = restore_for(restores, self._scenario.cluster)
        return (await together([*map(_attempt, plans, runs), restore]))[:-1]

    async def _attempt_alone(self, plan: Plan) -> tuple[Run, _Trouble | None]:
        quiet = max(self._calm.quiet, self._patience / 10)
        runs = self._calm.new_runs(1, quiet, self._patience)
        return runs[0], (await self._attempt_together([plan], runs))[0]

    async def _look_again(self, plan: Plan, first: _Trouble) -> None:
        self._show(plan, f"needs a second look: {first.args[0]}")
        if not await self._stands(plan, first):
            return
        run, trouble = await self._attempt_alone(plan)
        if trouble is None and isinstance(first, Deviation) and first.is_lasting:
            run, trouble = await self._attempt_alone(plan)
            if trouble is None:
                self._report.unrepeated[plan.id] = self._account(plan, first)
        if not isinstance(trouble, Deviation):
            slowest = min(2 * run.activity.longest_pause, self._patience)
            self._first_patience = max(self._first_patience, slowest)
            self._record(plan, run.has_met_fault and trouble is None)
        elif await self._stands(plan, trouble):
            self._report.failed[plan.id] = self._account(plan, trouble)
            self._show(plan, "FAILED")

    async def _stands(self, plan: Plan, trouble: _Trouble) -> bool:
        """Whether more calm runs fail to explain it. If they do, the plan is pending again."""
        if not isinstance(trouble, Deviation) or trouble.state is None:
            return True
        calm, at, state = self._calm, trouble.at, trouble.state
        found = calm.reference.differences(at, *state)
        if found.in_values and found.lines == found.in_values:
            await calm.sample()
        if calm.reference.differences(at, *state).lines and not await calm.is_final(at):
            self._plan()
            return False
        if not calm.reference.differences(at, *state).lines:
            self._pending.appendleft(plan)
            return False
        return True

    def _record(self, plan: Plan, has_met_fault: bool) -> None:
        (self._report.passed if has_met_fault else self._report.missed).append(plan.id)
        self._show(plan, "passed" if has_met_fault else "never came to its fault")

    def _show(self, plan: Plan, outcome: str) -> None:
        done = len(self._report.passed) + len(self._report.failed) + len(self._report.missed)
        self._say(f"{done}/{self._total} {plan.id} {outcome}")

    def _account(self, plan: Plan, deviation: Deviation) -> str:
        when = deviation.when or (
            f"After {self._scenario.title(deviation.at - 1)}" if deviation.at else "At the start"
        )
        if deviation.state is not None and not deviation.is_lasting:
            when += f" and {self._patience:g} s of silence"
        return (
            f"{plan.sentence(self._scenario.title(plan.step))}\n"
            f"{when}:\n{indented(deviation.lines)}\n{deviation.evidence}\n"
            f'To repeat only this plan, pass only="{plan.id}".'
        )


async def _attempt(plan: Plan, run: Run) -> _Trouble | None:
    try:
        await run.perform(plan.script)
    except (Deviation, Inconclusive) as trouble:
        return trouble
    finally:
        if isinstance(plan, Restore):
            plan.seat.leave()
    return None
