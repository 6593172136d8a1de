"""The plans that restore etcd. That takes seconds, so runs that are side by side share one."""

import asyncio
from dataclasses import dataclass, field, replace

from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.plans import Plan
from pyinformer.testing.perturbation.report import Deviation
from pyinformer.testing.perturbation.run import Run


@dataclass
class _Seat:
    """One run's progress towards a shared restore. A run that has ended holds up nothing."""

    run: Run | None = None
    awaits_snapshot: asyncio.Event = field(default_factory=asyncio.Event)
    awaits_restore: asyncio.Event = field(default_factory=asyncio.Event)
    saved: asyncio.Event = field(default_factory=asyncio.Event)
    restored: asyncio.Event = field(default_factory=asyncio.Event)

    def leave(self) -> None:
        self.awaits_snapshot.set()
        self.awaits_restore.set()


@dataclass(frozen=True)
class Restore(Plan):
    """The state must return to what it was before the step, which is then played again."""

    seat: _Seat = field(default_factory=_Seat, compare=False)
    name = "restore"
    bumps_revision = True

    def sentence(self, step: str) -> str:
        return f"After {step}, etcd is restored to before it, and the step is played again."

    def seated(self) -> "Restore":
        return replace(self, seat=_Seat())

    async def play(self, run: Run) -> None:
        seat, before = self.seat, run.checkpoints[-1]
        seat.run = run
        seat.awaits_snapshot.set()
        await seat.saved.wait()
        try:
            await self.play_plainly(run)
        except Exception:
            # What the run undoes at its end would come back with the restore.
            seat.awaits_restore.set()
            await seat.restored.wait()
            raise
        seat.awaits_restore.set()
        await seat.restored.wait()
        run.has_met_fault = True
        run.checkpoints.append(before)
        try:
            await run.expect(self.step, run.quiet)
        except Deviation as deviation:
            deviation.when = "After the restore"
            raise
        await self.play_plainly(run)


class Rewind(Restore):
    """client-go's informers do not notice this, and go on with what they have."""

    name = "rewind"
    bumps_revision = False
    is_optional = True

    def sentence(self, step: str) -> str:
        return f"{super().sentence(step)} The resource versions go back too."


async def restore_for(plans: list[Restore], cluster: Cluster) -> None:
    """Takes the snapshot and restores it, each once all of the plans' runs are ready for that."""
    seats, bumps = [plan.seat for plan in plans], all(plan.bumps_revision for plan in plans)
    for seat in seats:
        await seat.awaits_snapshot.wait()
    if not (runs := [seat.run for seat in seats if seat.run and not seat.awaits_restore.is_set()]):
        return
    await cluster.journal.catch_up()
    revision, histories = cluster.journal.revision, [run.history.copy() for run in runs]
    snapshot = await cluster.plane.snapshot()
    for seat in seats:
        seat.saved.set()
    for seat in seats:
        await seat.awaits_restore.wait()
    await cluster.journal.stop()
    for run, history in zip(runs, histories, strict=True):
        history.restored = frozenset(history.seen)
        run.history, run.supervisor.is_frozen = history, True
        run.traffic.forget_versions()
        if bumps:  # Requests that wait, and do not fail, spare the run the operator's backoff.
            run.traffic.open.clear()
    await cluster.restore(snapshot, revision, bump_revision=bumps)
    for run in runs:
        run.traffic.open.set()
        run.activity.begin_step()
        run.supervisor.await_reconnection()
        run.supervisor.is_frozen = False
    for seat in seats:
        seat.restored.set()
