"""Which run of a CronJob is due, and when to look again."""

import asyncio
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from kcm_controllers.workloads.cronjob.schedule import Schedule, load_zone, parse_schedule
from pyinformer.api.batch.v1 import CronJob

_MANY = 100
# Waking a little late keeps a timer that runs fast from finding nothing due.
_MARGIN = 0.1
# The search for the next run must not pass the year 9999, which is Python's last.
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)


class Unschedulable(Exception):
    """Only a change to the CronJob can help. It holds the reason and message of an Event."""


class Timetable(NamedTuple):
    schedule: Schedule
    stamp_zone: tzinfo | None
    """The zone in which a Job's scheduled time is written."""


class Timing(NamedTuple):
    due: datetime | None
    missed_many: bool
    wait: float


def timetable_of(cronjob: CronJob) -> Timetable:
    """This may read a file. Raises `Unschedulable`."""
    text, name = cronjob.spec.schedule, cronjob.spec.time_zone
    try:
        zone = None if name is None else load_zone(name)
    except ValueError as error:
        raise Unschedulable("UnknownTimeZone", f'invalid timeZone: "{name}": {error}') from None
    try:
        return Timetable(parse_schedule(text, zone), UTC if name is None else zone)
    except ValueError as error:
        message = f'unparseable schedule: "{text}" : {error}'
        raise Unschedulable("UnparseableSchedule", message) from None


class Timetables:
    """Each CronJob's schedule is parsed once for as long as it stays the same."""

    def __init__(self) -> None:
        self._by_key: dict[str, tuple[tuple[str, str | None], Timetable]] = {}

    async def of(self, cronjob: CronJob) -> Timetable:
        """Raises `Unschedulable`."""
        source, known = (
            (cronjob.spec.schedule, cronjob.spec.time_zone),
            self._by_key.get(cronjob.key),
        )
        if known is None or known[0] != source:
            known = self._by_key[cronjob.key] = (
                source,
                await asyncio.to_thread(timetable_of, cronjob),
            )
        return known[1]

    def forget(self, key: str) -> None:
        self._by_key.pop(key, None)


def last_run_of(cronjob: CronJob, now: datetime) -> datetime:
    since = cronjob.status.last_schedule_time or cronjob.metadata.creation_timestamp or now
    return min(since, _LATEST)


def timing_of(cronjob: CronJob, schedule: Schedule, now: datetime) -> Timing:
    """Of the runs that were missed, only the latest is due. Raises `Unschedulable`."""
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
    missed: int | None = due
    for _ in range(_MANY):
        missed = missed and schedule.latest(last_run, missed - 1)
    return Timing(datetime.fromtimestamp(due, UTC), missed is not None and missed > too_old, wait)
