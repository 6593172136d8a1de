"""Jobs: which pods are theirs, and letting go of those that are not."""

import pytest

from batch_objects import (
    EXTERNAL,
    TRACKING,
    job,
)
from job_driver import JobRun
from pyinformer.api.core.v1 import ServiceAccount
from sandbox import becomes, stays
from side_by_side import Cases
from workloads import bare_pod, controlled_by, with_metadata

CONTROLLERS = ["serviceaccount", "job"]

ownership = Cases()


@pytest.mark.cases(ownership)
async def test_ownership(ns, cases):
    await cases.run(ns)


def tracked_pod(name, **metadata):
    return with_metadata(
        bare_pod(name, app=name, restartPolicy="Never"), finalizers=[TRACKING], **metadata
    )


async def loses_finalizer(ns, pod):
    async def finalizers():
        return (await ns.get(pod)).metadata.finalizers

    await becomes(finalizers, ())


@ownership.add
async def a_deleted_job_lets_go(ns):
    run = await JobRun.of(ns, job("gone"))
    (pod,) = await run.running(1)
    await ns.delete(run.obj, propagation="Background")
    await loses_finalizer(ns, pod)


@ownership.add
async def a_job_that_is_being_deleted_lets_go(ns):
    run = await JobRun.of(ns, job("going"))
    (pod,) = await run.running(1)
    await ns.delete(run.obj, propagation="Foreground")
    await loses_finalizer(ns, pod)
    await ns.delete(pod)
    await run.reports()
    await stays(run.pods, [])


@ownership.add
async def an_orphan_is_let_go(ns):
    await loses_finalizer(ns, await ns.create(tracked_pod("orphan")))
    run = await JobRun.of(ns, job("leaves", parallelism=1))
    (pod,) = await run.running(1)
    await ns.delete(run.obj, propagation="Orphan")
    await ns.patch(pod, metadata={"ownerReferences": None})
    await loses_finalizer(ns, pod)


@ownership.add
async def another_manager_is_left_to_it(ns):
    run = await JobRun.of(ns, job("theirs", managedBy=EXTERNAL))
    labels = run.obj.spec.template.metadata.labels
    await ns.create(tracked_pod("theirs", labels=labels, ownerReferences=controlled_by(run.obj)))
    foreign = controlled_by(await ns.create(ServiceAccount(metadata={"name": "foreign"})))
    other = await ns.create(tracked_pod("foreign", ownerReferences=foreign))
    named = await JobRun.of(ns, job("ours", managedBy="kubernetes.io/job-controller"))
    await named.reports(active=1, ready=1)
    await stays(run.tracked, {"theirs"})
    assert (await run.status()).to_dict() == {}
    assert (await ns.get(other)).metadata.finalizers == (TRACKING,)


@ownership.add
async def adopting_and_releasing(ns):
    orphan = await ns.create(bare_pod("stray", app="adopts", restartPolicy="Never"))
    selector = {"matchLabels": {"app": "adopts"}}
    run = await JobRun.of(ns, job("adopts", manualSelector=True, selector=selector, parallelism=0))
    await run.has_event("Normal", "SuccessfulDelete", "Deleted pod: stray")

    await run.edit(parallelism=1)
    (pod,) = await run.running(1)
    assert pod.uid != orphan.uid
    await ns.patch(pod, metadata={"labels": {"app": "elsewhere"}})
    await loses_finalizer(ns, pod)
    assert await ns.owners(pod) == []
    await run.running(1)
    await run.reports(active=1, ready=1)


@ownership.add
async def an_adopted_pod_is_counted(ns):
    pod = await ns.create(bare_pod("found", app="finds", restartPolicy="Never"))
    await JobRun(ns, None).end(pod)
    # By the time that a later pod is counted, the manager's cache has this one.
    await (await JobRun.of(ns, job("marker"))).reports(active=1, ready=1)
    selector = {"matchLabels": {"app": "finds"}}
    run = await JobRun.of(ns, job("finds", manualSelector=True, selector=selector))
    await run.completes(succeeded=1)
    assert [each.name for each in await run.pods()] == ["found"]
