"""The CronJob and TTL controllers on the real server, with a clock and a network that misbehave."""

from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

import pytest

from batch_objects import ago, cronjob, finished, job
from kcm_controllers.lifecycle.ttl_after_finished import TtlAfterFinishedController
from kcm_controllers.workloads.cronjob import CronJobController
from pyinformer import Manager
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.testing import lose_reply, refuse
from sandbox import Sandbox, becomes, stays
from waiting import eventually


@pytest.fixture
async def ns(client, namespace, plane):
    yield Sandbox(client, namespace, plane, None)
    await client.delete_collection(CronJob, namespace=namespace)


@asynccontextmanager
async def running(controller, client, hours_ahead=0):
    manager = Manager("kcm", clock=lambda: ago(-hours_ahead * 3600))
    manager.add(controller)
    async with manager.running(client):
        await manager.wait_for_sync(60)
        yield


async def state(ns, cron):
    """The hours from its creation to the last run, its active Jobs, and all its Jobs."""
    status = (await ns.get(cron)).status
    last = status.last_schedule_time
    hours = last and (last - cron.metadata.creation_timestamp) / timedelta(hours=1)
    return hours, len(status.active), len(await ns.list(Job))


def write_to(ns, ending):
    return lambda r: r.method != "GET" and ns.name in r.path and r.path.endswith(ending)


async def test_an_interval_does_not_drift_over_restarts(ns):
    cron = await ns.create(cronjob("@every 6h", startingDeadlineSeconds=2 * 3600))
    for hours, expected in (7, (6, 1, 1)), (15, (6, 1, 1)), (3, (6, 1, 1)), (19.5, (18, 2, 2)):
        async with running(CronJobController(), ns.client, hours):
            await becomes(partial(state, ns, cron), expected)
            await stays(partial(state, ns, cron), expected)


@pytest.mark.parametrize("policy", ["Forbid", "Replace"])
@pytest.mark.parametrize(
    ("ending", "fault"),
    [("/jobs", lose_reply), ("/status", lose_reply), ("/status", refuse(500))],
    ids=["create-lost", "status-lost", "status-refused"],
)
async def test_an_interrupted_run_starts_once(ns, proxy, proxied, policy, ending, fault):
    cron = await ns.create(cronjob("@every 1h", concurrencyPolicy=policy))
    proxy.intercept(write_to(ns, ending), fault)
    async with ns.recording(Job) as history, running(CronJobController(), proxied, 1.5):
        await becomes(partial(state, ns, cron), (1, 1, 1))
    assert [change for change, _ in history] == ["ADDED"]


async def test_forbid_with_a_long_job_is_no_busy_loop(ns, proxy, proxied):
    cron = await ns.create(cronjob("@every 1h", concurrencyPolicy="Forbid"))
    async with running(CronJobController(), ns.client, 1.5):
        await becomes(partial(state, ns, cron), (1, 1, 1))

    async def requests():
        return sum(ns.name in request.path for request in proxy.requests)

    async with running(CronJobController(), proxied, 500.5):
        await becomes(requests, 2)  # TooManyMissedTimes and JobAlreadyActive.
        await stays(requests, 2)
        await ns.patch(*await ns.list(Job), status=finished("Complete", ago(0)))
        await becomes(partial(state, ns, cron), (500, 1, 2))


async def test_history_is_trimmed_while_creation_is_refused(ns, proxy, proxied):
    cron = await ns.create(cronjob("@every 1h", failedJobsHistoryLimit=0))
    async with running(CronJobController(), ns.client, 1.5):
        await becomes(partial(state, ns, cron), (1, 1, 1))
    await ns.patch(*await ns.list(Job), status=finished("Failed", ago(0)))

    async def was_reported():
        event = "cronjob-controller", "Warning", "FailedCreate", "Error creating job: injected 403"
        return event in await ns.events(cron)

    relent = proxy.intercept(write_to(ns, "/jobs"), refuse(403), None)
    async with running(CronJobController(), proxied, 2.5):
        await becomes(partial(state, ns, cron), (1, 0, 0))
        await eventually(was_reported)
        relent()
        await becomes(partial(state, ns, cron), (2, 1, 1))


async def test_history_is_trimmed_while_the_status_is_refused(ns, proxy, proxied):
    await ns.create(cronjob("@every 1h", failedJobsHistoryLimit=0))
    proxy.intercept(write_to(ns, "/status"), refuse(403), None)

    async def names():
        return [each.name for each in await ns.list(Job)]

    async with running(CronJobController(), proxied, 1.5):
        (first,) = await eventually(lambda: ns.list(Job))
        await ns.patch(first, status=finished("Failed", ago(0)))
        await stays(names, [first.name])  # Without it, its run would start again.

    async def only_the_next_is_left():
        return len(found := await names()) == 1 and found != [first.name]

    async with running(CronJobController(), proxied, 2.5):
        await eventually(only_the_next_is_left)


async def test_a_ttl_that_was_extended_meanwhile_holds(ns, proxy, proxied):
    made = await ns.create(job(ttlSecondsAfterFinished=60))
    await ns.patch(made, status=finished("Complete", ago(0)))
    answers = []

    async def extend_first(proxy, request):
        await ns.patch(made, spec={"ttlSecondsAfterFinished": 10**6})
        answers.append(await proxy.forward(request))
        return answers[0]

    proxy.intercept(write_to(ns, "/jobs/work"), extend_first)
    async with running(TtlAfterFinishedController(), proxied, 1):
        await eventually(lambda: answers)
    assert (answers[0].status, (await ns.get(made)).metadata.deletion_timestamp) == (409, None)
