"""A CronJob's runs: which one is due, the Job for it, and which finished Jobs to delete."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from weakref import WeakValueDictionary

from kcm_controllers.common.jobs import final_condition, true_condition
from kcm_controllers.workloads.cronjob.schedule import Schedule, load_zone, parse_schedule
from pyinformer.api import with_owner
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import ObjectReference
from pyinformer.api.meta.v1 import ObjectMeta

_MAX_MISSED_RUNS = 100
# The requeue is slightly late, so that a timer that fires early still finds the run due.
_MARGIN = 0.1
# The search for the next run must not pass the year 9999, which is Python's last.
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)
_SCHEDULED = "batch.kubernetes.io/cronjob-scheduled-timestamp"


class Unschedulable(Exception):
    """The schedule or time zone is invalid. The arguments are an Event's reason and message."""


class ParsedSchedule(NamedTuple):
    schedule: Schedule
    stamp_zone: tzinfo | None
    """The zone in which a Job's scheduled time is written."""


class Timing(NamedTuple):
    due: datetime | None
    missed_many: bool
    wait: float


def schedule_of(cronjob: CronJob) -> ParsedSchedule:
    """Parses the schedule and zone, or raises `Unschedulable`. It may block on reading a file."""
    text, name = cronjob.spec.schedule, cronjob.spec.time_zone
    try:
        zone = None if name is None else load_zone(name)
    except ValueError as error:
        raise Unschedulable("UnknownTimeZone", f'invalid timeZone: "{name}": {error}') from None
    try:
        return ParsedSchedule(parse_schedule(text, zone), UTC if name is None else zone)
    except ValueError as error:
        message = f'unparseable schedule: "{text}" : {error}'
        raise Unschedulable("UnparseableSchedule", message) from None


@dataclass
class _CacheEntry:
    """A tuple cannot be referenced weakly."""

    parsed: ParsedSchedule


class ScheduleCache:
    """Caches a parsed schedule for as long as some CronJob has its text and time zone."""

    def __init__(self) -> None:
        self._by_key: dict[str, _CacheEntry] = {}
        self._by_source = WeakValueDictionary[tuple[str, str | None], _CacheEntry]()

    async def of(self, cronjob: CronJob) -> ParsedSchedule:
        """Returns the parsed schedule, or raises `Unschedulable`."""
        source = cronjob.spec.schedule, cronjob.spec.time_zone
        if (entry := self._by_source.get(source)) is None:
            parsed = await asyncio.to_thread(schedule_of, cronjob)
            entry = self._by_source.setdefault(source, _CacheEntry(parsed))
        self._by_key[cronjob.key] = entry
        return entry.parsed

    def forget(self, key: str) -> None:
        self._by_key.pop(key, None)


def last_run_of(cronjob: CronJob, now: datetime) -> datetime:
    since = cronjob.status.last_schedule_time or cronjob.metadata.creation_timestamp or now
    return min(since, _LATEST)


def timing_of(cronjob: CronJob, schedule: Schedule, now: datetime) -> Timing:
    """Returns the run that is due, and the wait until the next. Raises `Unschedulable`.

    If several runs were missed, only the latest is due.
    """
    last_run, second = int(last_run_of(cronjob, now).timestamp()), int(now.timestamp())
    upcoming = schedule.next(last_run, second)
    if upcoming is None:
        cause = "time difference between two schedules is less than 1 second"
        raise Unschedulable(
            "InvalidSchedule", f"invalid schedule: {cronjob.spec.schedule} : {cause}"
        )
    wait = upcoming - now.timestamp() + _MARGIN

    deadline = cronjob.spec.starting_deadline_seconds
    too_old = last_run if deadline is None else max(last_run, second - deadline)
    due = schedule.latest(last_run, second)
    if due is None or due <= too_old:
        return Timing(None, False, wait)
    missed_many = schedule.fired_over(_MAX_MISSED_RUNS, too_old, due)
    return Timing(datetime.fromtimestamp(due, UTC), missed_many, wait)


def job_for(cronjob: CronJob, due: datetime, zone: tzinfo | None) -> Job:
    """Builds the Job. Its name comes from `due`, so the server rejects a second Job for one run."""
    template = cronjob.spec.job_template
    stamp = due.astimezone(zone).isoformat().replace("+00:00", "Z")
    metadata = ObjectMeta(
        name=f"{cronjob.name}-{int(due.timestamp()) // 60}",
        labels=template.metadata.labels or None,
        annotations={**template.metadata.annotations, _SCHEDULED: stamp},
    )
    return with_owner(Job(metadata=metadata, spec=template.spec), cronjob)


def reference_to(job: Job) -> ObjectReference:
    return ObjectReference(
        api_version=job.resource_type.api_version,
        kind=job.resource_type.kind,
        namespace=job.namespace,
        name=job.name,
        uid=job.uid,
        resource_version=job.resource_version,
    )


def last_success(cronjob: CronJob, jobs: Iterable[Job]) -> datetime | None:
    times = [job.status.completion_time for job in jobs if true_condition(job, "Complete")]
    return max(filter(None, [cronjob.status.last_successful_time, *times]), default=None)


def beyond_history(cronjob: CronJob, jobs: Sequence[Job]) -> list[Job]:
    """Returns the finished Jobs beyond the history limits, those that started earliest."""
    limits = {
        "Complete": cronjob.spec.successful_jobs_history_limit,
        "Failed": cronjob.spec.failed_jobs_history_limit,
    }
    surplus: list[Job] = []
    for outcome, limit in limits.items():
        alike = [job for job in jobs if (final := final_condition(job)) and final.type == outcome]
        if limit is not None and len(alike) > limit:
            surplus += sorted(alike, key=_start_order)[: len(alike) - limit]
    return [job for job in surplus if not job.metadata.deletion_timestamp]


def newest(jobs: Iterable[Job]) -> Job | None:
    return max(jobs, key=lambda job: (job.metadata.creation_timestamp, job.name), default=None)


def _start_order(job: Job) -> tuple[float, str]:
    started = job.status.start_time
    return started.timestamp() if started else float("inf"), job.name
