"""The Job controller on the real server, cut off at each of its writes and started again."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest

from batch_objects import EXTERNAL, FAILURES, INDEX, TRACKING, ago, exited, finished, indexed, job
from job_driver import JobRun
from kcm_controllers.workloads.job import JobController
from pyinformer import Manager
from pyinformer.api.core.v1 import Pod
from pyinformer.testing import lose_reply, refuse
from sandbox import Sandbox, becomes, stays
from waiting import eventually
from workloads import bare_pod, controlled_by, with_metadata


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, None)


@asynccontextmanager
async def controller(client):
    manager = Manager("kcm")
    manager.add(JobController())
    async with manager.running(client):
        await manager.wait_for_sync(60)
        yield


async def add_pod(run, suffix, code=None, index=None):
    pod = await run.ns.create(
        with_metadata(
            bare_pod(f"{run.obj.name}-{suffix}", restartPolicy="Never"),
            labels=run.obj.spec.template.metadata.labels,
            annotations={} if index is None else {INDEX: str(index)},
            finalizers=[TRACKING],
            ownerReferences=controlled_by(run.obj),
        )
    )
    return pod if code is None else await run.ns.patch(pod, status=exited(code, ago(3600)))


async def with_three_ended_pods(ns, manifest):
    """The one that is being deleted vanishes with its finalizer."""
    run = await JobRun.of(ns, manifest)
    await add_pod(run, "good", 0, 0)
    await ns.delete(await add_pod(run, "vanishing", 0, 1))
    await add_pod(run, "bad", 1, 2)
    return run


async def retrying(ns, name):
    run = await with_three_ended_pods(ns, job(name, completions=3, parallelism=3))
    return run, partial(run.reports, succeeded=2, failed=1, active=1)


async def retrying_an_index(ns, name):
    run = await with_three_ended_pods(ns, indexed(3, name, backoffLimitPerIndex=1))

    async def check():
        await run.reports(succeeded=2, failed=1, active=1, completedIndexes="0,1")
        new = [pod.metadata.annotations for pod in await run.pods() if pod.metadata.generate_name]
        assert new == [{INDEX: "2", FAILURES: "1"}]

    return run, check


async def failing(ns, name):
    run = await with_three_ended_pods(ns, job(name, completions=4, parallelism=4, backoffLimit=0))
    await add_pod(run, "running")
    return run, partial(ends, run, "Failed", succeeded=2, failed=2)


async def succeeding_early(ns, name):
    policy = {"rules": [{"succeededCount": 2}]}
    run = await with_three_ended_pods(ns, indexed(4, name, successPolicy=policy))
    await add_pod(run, "running", index=3)
    return run, partial(ends, run, "Complete", succeeded=2, failed=1, completedIndexes="0,1")


async def ends(run, outcome, **counts):
    await eventually(lambda: run.ns.condition(run.obj, outcome))
    assert (await run.counts(), await run.tracked()) == (counts, set())
    assert len(await run.pods()) == 2


# Each story, with the fewest writes that it takes.
STORIES = [(retrying, 6), (retrying_an_index, 7), (failing, 7), (succeeding_early, 7)]


def cut_at(proxy, name, position, action, times):
    """Apply `action` from the Job's write number `position` on. Gives the list of its victims."""
    writes, victims = [], []

    def matches(request):
        if (
            request.method == "GET"
            or request.path.endswith("/events")
            or "/events/" in request.path
        ):
            return False
        if name not in request.path and name.encode() not in request.body:
            return False
        writes.append(request)
        if len(writes) > position:
            victims.append(request)
        return len(writes) > position

    proxy.intercept(matches, action, times)
    return victims


async def cut_everywhere(ns, proxy, story, writes, action, times):
    """A Job for each write: their runs, their checks, and a wait until each has been cut."""
    names = [f"{ns.name}-cut{position}" for position in range(writes)]
    runs, checks = zip(*await asyncio.gather(*(story(ns, name) for name in names)), strict=True)
    victims = [cut_at(proxy, name, i, action, times) for i, name in enumerate(names)]
    return runs, checks, partial(eventually, lambda: all(victims))


@pytest.mark.parametrize(("story", "writes"), STORIES)
async def test_a_successor_takes_over_between_any_two_writes(ns, proxy, proxied, story, writes):
    runs, checks, all_cut = await cut_everywhere(ns, proxy, story, writes, refuse(403), None)
    async with controller(proxied):
        await all_cut()
    # Once a success is in the status, it stands.
    for run in runs[1:]:
        await run.end(bare_pod(f"{run.obj.name}-good"), 1)
    async with controller(ns.client):
        for check in checks:
            await check()


@pytest.mark.parametrize(("story", "writes"), STORIES)
async def test_the_reply_to_any_write_may_be_lost(ns, proxy, proxied, story, writes):
    _, checks, all_cut = await cut_everywhere(ns, proxy, story, writes, lose_reply, 1)
    async with controller(proxied):
        await all_cut()
        for check in checks:
            await check()
    creates = [r for r in proxy.requests if r.path.endswith(f"{ns.name}/pods") and r.body]
    assert len(creates) <= len(checks)  # No Job needs more than one new pod.


async def tracked(ns):
    return {pod.name for pod in await ns.list(Pod) if TRACKING in pod.metadata.finalizers}


async def test_pods_abandoned_during_downtime_are_let_go(ns):
    runs = {}
    for name in "gone", "finished", "replaced", "orphaning", "external", "alive":
        runs[name] = await JobRun.of(
            ns, job(name, managedBy=EXTERNAL if name == "external" else None)
        )
        await add_pod(runs[name], "pod")
    for name in "gone", "replaced", "orphaning":
        await ns.delete(runs[name].obj, propagation="Background")
    for name in "finished", "external":
        await ns.patch(runs[name].obj, status=finished("Failed", ago(5)))
    await ns.create(job("replaced", suspend=True))
    await ns.patch(bare_pod("orphaning-pod"), metadata={"ownerReferences": None})

    async with controller(ns.client):
        await becomes(partial(tracked, ns), {"external-pod", "alive-pod"})
        await add_pod(runs["finished"], "latecomer")
        await becomes(partial(tracked, ns), {"external-pod", "alive-pod"})


async def test_a_job_that_the_cache_lacks_keeps_its_pods(ns, proxy, proxied):
    async with controller(proxied):
        proxy.pause_watches("jobs")
        run = await JobRun.of(ns, job())
        await add_pod(run, "pod", 0)
        await eventually(
            lambda: any(r.path.endswith(f"{ns.name}/jobs/work") for r in proxy.requests)
        )
        await stays(run.tracked, {"work-pod"})
        proxy.resume_watches("jobs")
        await run.completes(succeeded=1)


async def test_a_lagging_pod_cache_counts_and_creates_nothing_twice(ns, proxy, proxied):
    run, check = await retrying(ns, "work")

    async def pause(proxy, request):
        proxy.pause_watches("pods")
        return await proxy.forward(request)

    async def new_pods():
        return sum(bool(pod.metadata.generate_name) for pod in await run.pods())

    proxy.intercept(lambda request: request.path.endswith(f"{ns.name}/jobs/work/status"), pause)
    async with controller(proxied):
        await becomes(new_pods, 1)
        await ns.patch(run.obj, metadata={"annotations": {"touched": "yes"}})
        await stays(new_pods, 1)
        proxy.resume_watches("pods")
        await check()


async def unanswered(proxy, request):
    await asyncio.Event().wait()


@pytest.mark.parametrize("fault", [refuse(409, "Conflict"), unanswered], ids=["409", "unanswered"])
async def test_pods_are_made_whatever_becomes_of_the_status(ns, proxy, proxied, fault):
    proxy.intercept(lambda r: r.path.endswith(f"{ns.name}/jobs/work/status"), fault, None)
    run = await JobRun.of(ns, job())
    manager = Manager("kcm", shutdown_timeout=0.1)
    manager.add(JobController())
    async with manager.running(proxied):
        await eventually(run.pods)
    assert (await run.status()).start_time is None


async def test_the_deadline_holds_though_no_status_was_ever_stored(ns, proxy, proxied):
    path = f"{ns.name}/jobs/work/status"
    relent = proxy.intercept(lambda r: r.path.endswith(path), refuse(422, "Invalid"), None)
    run = await JobRun.of(ns, job(activeDeadlineSeconds=1, backoffLimit=0))

    async def are_deleted():
        return [bool(pod.metadata.deletion_timestamp) for pod in await run.pods()]

    async with controller(proxied):
        await becomes(are_deleted, [True])
        relent()
        await run.fails(
            ("DeadlineExceeded", "Job was active longer than specified deadline"), failed=1
        )
