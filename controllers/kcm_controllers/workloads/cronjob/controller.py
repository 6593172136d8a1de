"""What the CronJob controller watches, and what it remembers between reconciles."""

from kcm_controllers.workloads.cronjob.sync import Sync
from kcm_controllers.workloads.cronjob.timing import Timetables
from pyinformer import Context, Controller
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.client import NotFound


class CronJobController(Controller[CronJob]):
    def __init__(self) -> None:
        super().__init__(CronJob, name="cronjob-controller", owns=[Job])
        self._schedules: dict[str, tuple[str, tuple[str, str | None]]] = {}
        self._timetables = Timetables()

    async def reconcile(self, cronjob: CronJob, ctx: Context) -> None:
        schedule = cronjob.spec.schedule, cronjob.spec.time_zone
        uid, before = self._schedules.get(cronjob.key, (None, None))
        self._schedules[cronjob.key] = cronjob.uid, schedule
        # Editing the schedule does not by itself start a run that the new one would have had.
        edited = uid == cronjob.uid and before != schedule
        try:
            await Sync(cronjob, self._timetables, ctx).run(may_start=not edited)
        except NotFound:
            ctx.requeue_after(1)  # Something was deleted meanwhile, which is no failure.

    async def deleted(self, key: str, ctx: Context) -> None:
        self._schedules.pop(key, None)
        self._timetables.forget(key)
