"""The CronJob controller: what it watches, and the writes of one reconcile."""

from collections.abc import Awaitable
from datetime import datetime
from functools import partial

from kcm_controllers.common.jobs import final_condition
from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import delete_if, get_named
from kcm_controllers.common.metrics import exponential, histogram
from kcm_controllers.common.writes import delete, despite_errors, namespace_is_terminating
from kcm_controllers.workloads.cronjob import runs
from kcm_controllers.workloads.cronjob.runs import (
    ScheduleCache,
    Unschedulable,
    last_run_of,
    timing_of,
)
from pyinformer import Context, Controller
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, KubernetesError, NotFound
from pyinformer.runtime import Pacer

_ZONE_HELP = "https://kubernetes.io/docs/concepts/workloads/controllers/cron-jobs/"
_CREATION_SKEW = histogram(
    "cronjob_controller_job_creation_skew_duration_seconds",
    "From the time for which a run was scheduled to the creation of its Job.",
    bounds=exponential(1, 2, 10),
).labels()


class CronJobController(Controller[CronJob]):
    def __init__(self) -> None:
        super().__init__(CronJob, name="cronjob-controller", owns=[Job])
        self._schedules: dict[str, tuple[str, tuple[str, str | None]]] = {}
        self._schedule_cache = ScheduleCache()

    async def reconcile(self, cronjob: CronJob, ctx: Context) -> None:
        schedule = cronjob.spec.schedule, cronjob.spec.time_zone
        uid, before = self._schedules.get(cronjob.key, (None, None))
        self._schedules[cronjob.key] = cronjob.uid, schedule
        # The reconcile that follows a schedule edit does not start a run that the new schedule
        # missed.
        edited = uid == cronjob.uid and before != schedule
        try:
            await Sync(cronjob, self._schedule_cache, ctx).run(may_start=not edited)
        except NotFound:
            ctx.requeue_after(1)  # An object was deleted during the sync, which is not an error.

    async def deleted(self, key: str, ctx: Context) -> None:
        self._schedules.pop(key, None)
        self._schedule_cache.forget(key)


class Sync:
    """One reconcile of a CronJob."""

    def __init__(self, cronjob: CronJob, schedule_cache: ScheduleCache, ctx: Context) -> None:
        self._schedule_cache = schedule_cache
        self._cronjob = cronjob
        self._ctx = ctx
        self._jobs = ctx.caches.owned(Job, cronjob)
        self._size = size_of([cronjob], self._jobs)
        self._active = {reference.uid: reference for reference in cronjob.status.active}
        self._last_run = cronjob.status.last_schedule_time

    async def run(self, *, may_start: bool) -> None:
        cronjob, failure = self._cronjob, None
        await self._review_active()
        try:
            if not (cronjob.metadata.deletion_timestamp or cronjob.spec.suspend):
                await self._follow_schedule(may_start)
        except Unschedulable as problem:
            self._warn(*problem.args)
        except KubernetesError as error:
            # The history is still trimmed, which may free the quota that was lacking.
            failure = error
        status = cronjob.status.replace(
            active=list(self._active.values()),
            last_schedule_time=self._last_run,
            last_successful_time=runs.last_success(cronjob, self._jobs),
        )
        surplus = await decide(self._size, runs.beyond_history, cronjob, self._jobs)
        try:
            await self._ctx.set_status(cronjob, status)
        except NotFound:
            raise
        except KubernetesError as error:
            # Until the status records the latest run, only its Job keeps it from starting again.
            failure, latest = error, runs.newest(self._jobs)
            surplus = [job for job in surplus if job is not latest]
        await despite_errors(*(partial(self._delete_finished, job) for job in surplus))
        if failure:
            raise failure

    def _note(self, reason: str, message: str) -> None:
        self._ctx.event(self._cronjob, reason, message)

    def _warn(self, reason: str, message: str) -> None:
        self._ctx.event(self._cronjob, reason, message, warning=True)

    async def _review_active(self) -> None:
        async for job in Pacer().each(self._jobs):
            final = final_condition(job)
            if final and self._active.pop(job.uid, None):
                self._note(
                    "SawCompletedJob", f"Saw completed job: {job.name}, condition: {final.type}"
                )
            elif not final and job.uid not in self._active:
                message = f"Saw a job that the controller did not create or forgot: {job.name}"
                self._warn("UnexpectedJob", message)
        for uid in self._active.keys() - {job.uid for job in self._jobs}:
            name = self._active[uid].name
            # The cache may lag behind another manager's create.
            live = await get_named(self._ctx.client, Job, name, self._cronjob.namespace)
            if live is None or live.uid != uid:
                self._note("MissingJob", f"Active job went missing: {name}")
                del self._active[uid]

    async def _follow_schedule(self, may_start: bool) -> None:
        cronjob, text = self._cronjob, self._cronjob.spec.schedule
        schedule, zone = await self._schedule_cache.of(cronjob)
        if "TZ" in text:
            message = f'CRON_TZ or TZ used in schedule "{text}" is not officially supported'
            self._warn("UnsupportedSchedule", f"{message}, see {_ZONE_HELP} for more details")
        now = self._ctx.now()
        days_to_search = (now - last_run_of(cronjob, now)).days
        due, missed_many, wait = await decide(days_to_search, timing_of, cronjob, schedule, now)
        self._ctx.requeue_after(wait)
        if due is None or not may_start:
            return
        if missed_many:
            advice = "Set or decrease .spec.startingDeadlineSeconds or check clock skew"
            self._warn("TooManyMissedTimes", f"too many missed start times. {advice}")
        await self._start(runs.job_for(cronjob, due, zone), due)

    async def _start(self, job: Job, due: datetime) -> None:
        policy = self._cronjob.spec.concurrency_policy
        if any(reference.name == job.name for reference in self._active.values()):
            return
        if policy == "Forbid" and self._active:
            cause = "prior execution is running and concurrency policy is Forbid"
            self._note("JobAlreadyActive", f"Not starting job because {cause}")
            return
        if policy == "Replace":
            for reference in list(self._active.values()):
                await self._delete_active(reference.name, reference.uid)
        if started := await self._create(job, due):
            self._active[started.uid] = runs.reference_to(started)
            self._last_run = due

    async def _create(self, job: Job, due: datetime) -> Job | None:
        """Creates or finds the Job. Returns None if a Job that this CronJob does not own has its
        name.
        """
        try:
            created = await self._ctx.client.create(job)
        except AlreadyExists:
            found = await self._ctx.client.get(Job, job.name, namespace=job.namespace)
            owner = found.controller_ref
            return found if owner and owner.uid == self._cronjob.uid else None
        except KubernetesError as error:
            if not namespace_is_terminating(error):
                self._warn("FailedCreate", f"Error creating job: {error}")
            raise
        _CREATION_SKEW.observe(((created.metadata.creation_timestamp or due) - due).total_seconds())
        self._note("SuccessfulCreate", f"Created job {job.name}")
        return created

    async def _delete_active(self, name: str, uid: str) -> None:
        job = Job(metadata=ObjectMeta(name=name, namespace=self._cronjob.namespace, uid=uid))
        await self._report_delete(name, delete(self._ctx.client, job, propagation="Background"))
        del self._active[uid]

    async def _delete_finished(self, job: Job) -> None:
        deleting = delete_if(self._ctx.client, job, final_condition, "Background")
        await self._report_delete(job.name, deleting)

    async def _report_delete(self, name: str, deleting: Awaitable[bool]) -> None:
        try:
            if await deleting:
                self._note("SuccessfulDelete", f"Deleted job {name}")
        except KubernetesError as error:
            self._warn("FailedDelete", f"Deleted job: {error}")
            raise
