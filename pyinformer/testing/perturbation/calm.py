"""The calm runs, which show what a scenario comes to, how long that takes, and what is chance."""

import asyncio
import itertools
import uuid
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from pyinformer._async.race import cancel_and_wait
from pyinformer.testing.perturbation.objects import kind_of
from pyinformer.testing.perturbation.reference import Reference
from pyinformer.testing.perturbation.report import Deviation
from pyinformer.testing.perturbation.run import Run, Scenario

V = TypeVar("V")

_SAMPLES = 8
_NOTHING_WRITTEN = (
    "the operator changed nothing in answer to the steps. They run on a copy of the control "
    "plane, so they must use the client and the namespace that they are given"
)


async def together(coroutines: Iterable[Coroutine[Any, Any, V]]) -> list[V]:
    """The first error cancels the others, and is raised as it is."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(tasks)


class Calm:
    """Its methods raise `Deviation` if the scenario fails with no fault at all."""

    reference: Reference

    def __init__(
        self, scenario: Scenario, ignore: Sequence[str], say: Callable[[str], object]
    ) -> None:
        self._scenario, self._ignore, self._say = scenario, ignore, say
        self._patience = scenario.operator.patience
        self._stem, self._numbers = f"plan-{uuid.uuid4().hex[:5]}", itertools.count(1)
        self._final: set[int] = set()
        """The checkpoints that a patient run has shown to be final."""
        self._has_sampled = False
        self.runs: list[Run] = []
        self.quiet = scenario.operator.quiet
        """This much silence outlasts the operator's pauses."""
        self.is_side_by_side = False

    def new_runs(self, count: int, quiet: float, patience: float | None = None) -> list[Run]:
        """With `patience`, they are judged by the reference. Side by side, they hide each other."""
        if (fixed := self._scenario.operator.namespace) is not None:
            names = [fixed] * count
        else:
            names = [f"{self._stem}-{next(self._numbers):04}" for _ in range(count)]
            self._scenario.cluster.namespaces.update(names)
        reference = None if patience is None else lambda: self.reference
        hidden = names if self.is_side_by_side else []
        return [
            Run(self._scenario, name, {*hidden} - {name}, quiet, reference, patience)
            for name in names
        ]

    async def learn(self, quiet: float) -> None:
        """The first run is slow, and shows how long the operator pauses within its work."""
        self._say("running the steps calmly")
        first = await self._play_slowly(quiet)
        if not _has_written(first) and quiet < self._patience:
            first = await self._play_slowly(quiet := self._patience)
        if not _has_written(first):
            deviation = Deviation(len(self._scenario.steps), [_NOTHING_WRITTEN])
            deviation.when, deviation.evidence = "at the end", await first.evidence()
            raise deviation
        self._scenario.watches = first.records[0].watched
        self._scenario.objects_at_start = len(first.checkpoints[0].objects)
        self.quiet = max(self.quiet, min(2 * first.activity.longest_pause, self._patience))
        self.is_side_by_side = self._scenario.operator.namespace is None and _is_confined(first)
        self._has_sampled = False
        self._take([first, *await self._play_several(2 if self.is_side_by_side else 1)])
        if not self.reference.is_unanimous:
            # A hasty run would mask what the operator had not yet done, and with that its faults.
            self._say("the calm runs differ; running the steps again, alone and more slowly")
            self._take([first, await self._play_slowly(quiet)])

    async def is_final(self, at: int) -> bool:
        """Whether a patient run ends as the others did. If it goes on, all is learnt anew."""
        if at in self._final:
            return True
        self._final.add(at)
        (run,) = self.new_runs(1, self.quiet)
        await self._play(run, until=at)
        pause = run.activity.longest_pause
        if pause > self.quiet / 2 and self.reference.differences(at, run.checkpoints[at]).lines:
            self.quiet = min(2 * pause, self._patience)
            await self.learn(self.quiet)
            return False
        self._take([*self.runs, run])
        return True

    async def sample(self) -> None:
        """A value that is drawn from a few, such as a pod's node, can agree in three runs."""
        if not self._has_sampled:
            self._has_sampled = True
            self._take([*self.runs, *await self._play_several(_SAMPLES)])

    def _take(self, runs: list[Run]) -> None:
        self.runs = runs
        self._scenario.objects_at_start = min(len(run.checkpoints[0].objects) for run in runs)
        self.reference = Reference([run.checkpoints for run in runs], self._ignore)

    async def _play_slowly(self, quiet: float) -> Run:
        return await self._play(self.new_runs(1, quiet)[0], timers=True)

    async def _play_several(self, count: int) -> list[Run]:
        async def succeeds(run: Run) -> bool:
            try:
                await self._play(run)
            except Deviation:
                return False
            return True

        if self.is_side_by_side:
            runs = self.new_runs(count, self.quiet)
            if all(await together(map(succeeds, runs))):
                return runs
            self.is_side_by_side = False  # The runs share something, such as a port or a variable.
        return [await self._play(run) for run in self.new_runs(count, self.quiet)]

    async def _play(self, run: Run, until: int | None = None, timers: bool = False) -> Run:
        """With `until`, the run ends at that checkpoint, where it waits with full patience."""

        async def script(run: Run) -> None:
            for step in range(len(self._scenario.steps))[:until]:
                await run.act(step)
                await run.rest(self._patience if step + 1 == until else run.quiet, timers=timers)
                run.checkpoint()

        await run.perform(script)
        for checkpoint in run.checkpoints:
            self._scenario.restless |= {(kind_of(obj), path) for obj, path in checkpoint.restless}
        return run


def _has_written(run: Run) -> bool:
    return any(write.has_effect for record in run.records[1:] for write in record.writes)


def _is_confined(run: Run) -> bool:
    """Whether all that was written is in the run's namespace, so that runs can be side by side."""
    namespaces = {write.namespace for each in run.records[1:] for write in each.writes}
    for write in (write for each in run.records for write in each.own_writes):
        is_namespace = write.resource_type.kind == "Namespace"
        namespaces.add((write.name or "") if is_namespace else write.namespace)
    return namespaces <= {run.namespace} and not run.traffic.leases
