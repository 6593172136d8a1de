"""CronJobs, and the TTL of Jobs. No Job controller runs: the scenarios finish Jobs themselves."""

from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from batch_objects import ago, cronjob, finished, job
from driver import Driver
from pyinformer.api.batch.v1 import Job
from sandbox import becomes, stays
from side_by_side import Cases
from workloads import controlled_by, with_metadata

CONTROLLERS = ["serviceaccount", "cronjob", "ttl-after-finished"]
STAMP = "batch.kubernetes.io/cronjob-scheduled-timestamp"
HOUR, DAY = 3600, 86400

starts, policies, lifetimes = Cases(), Cases(), Cases()


@pytest.mark.cases(starts)
async def test_starts(ns, cases):
    await cases.run(ns)


@pytest.mark.cases(policies)
async def test_policies(ns, cases):
    await cases.run(ns)


@pytest.mark.cases(lifetimes)
async def test_lifetimes(ns, cases):
    await cases.run(ns)


class Cron(Driver):
    source = "cronjob-controller"

    @classmethod
    async def of(cls, ns, name, schedule="@every 1h", **spec):
        return await super().of(ns, cronjob(schedule, name, **spec))

    async def last_ran(self, moment):
        await self.ns.patch(self.obj, status={"lastScheduleTime": moment})

    def name_at(self, moment):
        return f"{self.obj.name}-{int(moment.timestamp()) // 60}"

    async def active(self):
        return [reference.name for reference in (await self.status()).active]

    async def jobs(self):
        return {each.name for each in await self.ns.children(self.obj, Job)}

    async def has_run(self, moment):
        async def last_run():
            return (await self.status()).last_schedule_time

        await becomes(last_run, moment)
        return await self.ns.get(job(self.name_at(moment)))

    async def run_due(self, seconds_ago):
        """Make an hourly run fall due at that time, and give its Job."""
        due = ago(seconds_ago)
        await self.last_ran(due - timedelta(hours=1))
        return await self.has_run(due)

    async def reasons(self):
        return {reason for _, _, reason, _ in await self.ns.events(self.obj)}

    async def child(self, name, status=None):
        made = await self.ns.create(
            with_metadata(job(name), ownerReferences=controlled_by(self.obj))
        )
        return await self.ns.patch(made, status=status) if status else made


@starts.add
async def a_job_comes_from_the_template(ns):
    metadata = {"name": "unused", "labels": {"a": "b"}, "annotations": {"c": "<é&>"}}
    cron = await Cron.of(ns, "made", jobTemplate={"metadata": metadata, "spec": {"parallelism": 2}})
    made = await cron.run_due(600)
    due = (await cron.status()).last_schedule_time
    assert made.metadata.annotations == {"c": "<é&>", STAMP: f"{due:%Y-%m-%dT%H:%M:%SZ}"}
    assert (made.metadata.labels, made.spec.parallelism) == ({"a": "b"}, 2)
    assert await ns.owners(made) == controlled_by(cron.obj)
    identity = {"apiVersion": "batch/v1", "kind": "Job", "namespace": ns.name, "name": made.name}
    reference = {**identity, "uid": made.uid, "resourceVersion": made.resource_version}
    assert [each.to_dict() for each in (await cron.status()).active] == [reference]
    await cron.has_event("Normal", "SuccessfulCreate", f"Created job {made.name}")

    await ns.patch(made, status=finished("Complete", at := ago(5)))
    await becomes(cron.active, [])
    assert (await cron.status()).last_successful_time == at
    seen = f"Saw completed job: {made.name}, condition: Complete"
    await cron.has_event("Normal", "SawCompletedJob", seen)


@starts.add
async def a_timer_starts_the_next(ns):
    cron = await Cron.of(ns, "timer")
    await cron.run_due(-3)
    assert datetime.now(UTC) >= (await cron.status()).last_schedule_time


@starts.add
async def of_many_missed_runs_the_latest_starts(ns):
    cron, due = await Cron.of(ns, "missed", "@every 6h"), ago(HOUR)
    await cron.last_ran(due - 101 * timedelta(hours=6))
    await cron.has_run(due)
    advice = "Set or decrease .spec.startingDeadlineSeconds or check clock skew"
    await cron.has_event("Warning", "TooManyMissedTimes", f"too many missed start times. {advice}")
    assert await cron.jobs() == {cron.name_at(due)}


@starts.add
async def a_hundred_are_not_too_many(ns):
    cron, due = await Cron.of(ns, "hundred"), ago(60)
    await cron.last_ran(due - timedelta(hours=100))
    await becomes(cron.reasons, {"SuccessfulCreate"})


@starts.add
async def a_time_zone(ns):
    due = ago(2 * HOUR).replace(second=0).astimezone(ZoneInfo("Asia/Kathmandu"))
    cron = await Cron.of(ns, "zone", f"{due.minute} {due.hour} ? * *", timeZone="Asia/Kathmandu")
    await cron.last_ran(ago(3 * DAY))
    assert (await cron.has_run(due)).metadata.annotations[STAMP] == f"{due:%Y-%m-%dT%H:%M}:00+05:45"


@starts.add
async def either_day_field_will_do(ns):
    due = ago(2 * HOUR).replace(second=0)
    other = f"{due + timedelta(days=3):%a}"
    days = {"either": f"{due.day} * {other}", "step": f"*/31,{due.day} * {other}"}
    for name, fields in days.items():
        cron = await Cron.of(ns, name, f"{due.minute} {due.hour} {fields}", timeZone="UTC")
        await cron.last_ran(ago(DAY))
        await cron.has_run(due)


@starts.add
async def a_starting_deadline(ns):
    due = ago(2 * HOUR).replace(second=0)
    daily = f"{due.minute} {due.hour} * * *"
    cron = await Cron.of(ns, "deadline", daily, timeZone="UTC", startingDeadlineSeconds=HOUR)
    await cron.last_ran(ago(200 * DAY))
    await stays(cron.jobs, set())
    await ns.patch(cron.obj, spec={"startingDeadlineSeconds": 3 * HOUR})
    await cron.has_run(due)
    await becomes(cron.reasons, {"SuccessfulCreate"})


@starts.add
async def a_day_that_never_comes(ns):
    cron = await Cron.of(ns, "never", "0 0 31 2 *")
    cause = "time difference between two schedules is less than 1 second"
    await cron.has_event("Warning", "InvalidSchedule", f"invalid schedule: 0 0 31 2 * : {cause}")


@starts.add
async def a_new_schedule_starts_nothing_by_itself(ns):
    cron = await Cron.of(ns, "edited")
    first = await cron.run_due(1800)
    await stays(cron.jobs, {first.name})
    await ns.patch(cron.obj, spec={"schedule": "@every 20m"})
    await stays(cron.jobs, {first.name})


@policies.add
async def allow(ns):
    cron = await Cron.of(ns, "allow")
    names = [(await cron.run_due(seconds)).name for seconds in (900, 600)]
    assert await cron.active() == names


@policies.add
async def forbid(ns):
    cron = await Cron.of(ns, "forbid", concurrencyPolicy="Forbid")
    first, due = await cron.run_due(900), ago(600)
    await cron.last_ran(due - timedelta(hours=1))
    cause = "prior execution is running and concurrency policy is Forbid"
    await cron.has_event("Normal", "JobAlreadyActive", f"Not starting job because {cause}")
    assert await cron.jobs() == {first.name}
    await ns.patch(first, status=finished("Failed", ago(5)))
    second = await cron.has_run(due)
    assert (await cron.active(), (await cron.status()).last_successful_time) == (
        [second.name],
        None,
    )


@policies.add
async def replace(ns):
    cron = await Cron.of(ns, "replace", concurrencyPolicy="Replace")
    first, second = await cron.run_due(900), await cron.run_due(600)
    assert await cron.active() == [second.name]
    assert first.name not in {each.name for each in await ns.list(Job)}
    await cron.has_event("Normal", "SuccessfulDelete", f"Deleted job {first.name}")


@policies.add
async def suspend(ns):
    cron, due = await Cron.of(ns, "suspend", suspend=True), ago(600)
    await cron.last_ran(due - timedelta(hours=1))
    await stays(cron.jobs, set())
    await ns.patch(cron.obj, spec={"suspend": False})
    await cron.has_run(due)


@policies.add
async def being_deleted(ns):
    cron = await Cron.of(ns, "going")
    await ns.delete(cron.obj, propagation="Foreground")
    await cron.last_ran(ago(2 * HOUR))
    await stays(cron.jobs, set())


@policies.add
async def history(ns):
    cron = await Cron.of(ns, "history", successfulJobsHistoryLimit=2)
    await cron.child("unfinished")
    for name, age in {"ok-a": 10, "ok-b": 30, "ok-c": 20, "bad-a": 40, "bad-b": 50}.items():
        await cron.child(name, finished("Complete" if "ok" in name else "Failed", ago(age)))
    await becomes(cron.jobs, {"unfinished", "ok-a", "ok-c", "bad-a"})
    message = "Saw a job that the controller did not create or forgot: unfinished"
    await cron.has_event("Warning", "UnexpectedJob", message)
    assert await cron.active() == []


@policies.add
async def a_missing_job_is_not_repeated(ns):
    cron = await Cron.of(ns, "missing")
    made = await cron.run_due(600)
    await ns.delete(made, propagation="Background")
    await cron.has_event("Normal", "MissingJob", f"Active job went missing: {made.name}")
    await becomes(cron.active, [])
    await stays(cron.jobs, set())


@policies.add
async def a_strangers_job_is_not_taken_for_a_run(ns):
    cron, due = await Cron.of(ns, "stranger"), ago(600)
    await ns.create(job(cron.name_at(due)))
    await cron.last_ran(due - timedelta(hours=1))
    await stays(cron.active, [])


async def finalizers(ns, obj):
    """No garbage collector runs, so a foreground deletion goes no further than its finalizer."""
    return (await ns.get(obj)).metadata.finalizers


@lifetimes.add
async def expiry(ns):
    for outcome in "Complete", "Failed":
        made = await ns.create(job(outcome.lower(), ttlSecondsAfterFinished=HOUR))
        await ns.patch(made, status=finished(outcome, at := ago(HOUR - 2)))
        await becomes(partial(finalizers, ns, made), ("foregroundDeletion",))
        assert (await ns.get(made)).metadata.deletion_timestamp >= at + timedelta(hours=1)


@lifetimes.add
async def what_is_kept(ns):
    unfinished = await ns.create(job("unfinished", ttlSecondsAfterFinished=0))
    for_ever = await ns.patch(await ns.create(job("for-ever")), status=finished("Failed", ago(DAY)))
    long = await ns.create(job("long", ttlSecondsAfterFinished=2**31 - 1))
    await ns.patch(long, status=finished("Complete", ago(DAY)))
    for each in unfinished, for_ever, long:
        await stays(partial(finalizers, ns, each), ())
    await ns.patch(long, spec={"ttlSecondsAfterFinished": 0})
    await becomes(partial(finalizers, ns, long), ("foregroundDeletion",))
