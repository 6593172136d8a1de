"""A webhook refuses deletes with 409, the code that a failed precondition has too."""

from admission import conflicting
from batch_objects import ago, cronjob, job
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from sandbox import becomes
from sets import daemon_set, stateful_set
from waiting import eventually
from workloads import controlled_by, replica_set

CONTROLLERS = ["serviceaccount", "replicaset", "daemonset", "statefulset", "job", "cronjob"]
PLACED = {"spec": {"nodeName": "node-1"}}


async def is_retried(refused, name):
    """A few tries may come from the owner's own status writes, and so prove no retry."""
    await eventually(lambda: refused.count(name) >= 5)


async def test_refused_deletes_of_pods_are_reported_and_retried(ns, plane):
    nowhere = {"template": {"spec": {"nodeSelector": {"wanted": "nowhere"}}}}
    changes = [
        (replica_set(1, "a", template=PLACED), {"replicas": 0}),
        (stateful_set(1, "b", template=PLACED), {"replicas": 0}),
        (daemon_set("c", template=PLACED), nowhere),
    ]
    owners = [await ns.create(manifest) for manifest, _ in changes]
    pods = [(await eventually(lambda o=owner: ns.children(o)))[0] for owner in owners]

    async def warnings(owner):
        return {reason for _, type, reason, _ in await ns.events(owner) if type == "Warning"}

    async with conflicting(ns, plane, "DELETE", Pod) as refused:
        for owner, spec in changes:
            await ns.patch(owner, spec=spec)
        for owner, pod in zip(owners, pods, strict=True):
            await is_retried(refused, pod.name)
            await becomes(lambda owner=owner: warnings(owner), {"FailedDelete"})
        assert (await ns.condition(owners[0], "ReplicaFailure"))[:2] == ("True", "FailedDelete")

    for owner in owners:
        await becomes(lambda owner=owner: ns.pod_names(owner), set())
        await ns.delete(owner)


async def test_a_suspended_job_loses_its_pod_once_that_is_allowed(ns, plane):
    owner = await ns.create(job(template=PLACED))
    await eventually(lambda: ns.children(owner))
    async with conflicting(ns, plane, "DELETE", Pod) as refused:
        await ns.patch(owner, spec={"suspend": True})
        await eventually(lambda: len(refused) >= 2)
    await becomes(lambda: ns.pod_names(owner), set())


async def test_a_run_does_not_start_beside_the_one_that_it_could_not_replace(ns, plane):
    owner = await ns.create(cronjob("0 0 1 1 *", concurrencyPolicy="Replace", suspend=True))
    active = await ns.create(
        job("earlier", suspend=True).merge({"metadata": {"ownerReferences": controlled_by(owner)}})
    )
    reference = {"name": active.name, "namespace": ns.name, "uid": active.uid}
    await ns.patch(owner, status={"lastScheduleTime": ago(400 * 86400), "active": [reference]})

    async def names():
        return {each.name for each in await ns.list(Job)}

    async def is_replaced():
        found = await names()
        return found and active.name not in found

    async with conflicting(ns, plane, "DELETE", Job) as refused:
        await ns.patch(owner, spec={"suspend": False})
        await is_retried(refused, active.name)
        assert await names() == {active.name}
    await eventually(is_replaced)
    await ns.delete(owner)
