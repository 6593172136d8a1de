"""ReplicaSets and ReplicationControllers: when the server refuses their pods."""

from admission import denial, refusing
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod, ServiceAccount
from sandbox import becomes, stays
from waiting import eventually
from workloads import all_available, workload

NEEDS_ACCOUNT = {"spec": {"serviceAccountName": "missing"}}


def refusal(ns):
    return (
        f'pods "web-" is forbidden: error looking up service account {ns.name}/missing: '
        'serviceaccount "missing" not found'
    )


async def test_a_refused_create_is_reported_until_one_succeeds(ns, kind, source):
    owner = await ns.create(workload(kind, 2, template=NEEDS_ACCOUNT))

    failure = {"ReplicaFailure": ("True", "FailedCreate", refusal(ns))}
    await becomes(lambda: ns.conditions(owner), failure)
    event = (source, "Warning", "FailedCreate", f"Error creating: {refusal(ns)}")
    await becomes(lambda: ns.events(owner), {event})
    (condition,) = (await ns.reports(owner)).status.conditions
    assert condition.last_transition_time

    await ns.create(ServiceAccount.from_dict({"metadata": {"name": "missing"}}))
    await ns.reports(owner, **all_available(2))
    assert await ns.conditions(owner) == {}


async def test_the_failure_clears_when_no_pod_is_wanted(ns, kind):
    owner = await ns.create(workload(kind, 1, template=NEEDS_ACCOUNT))
    failure = {"ReplicaFailure": ("True", "FailedCreate", refusal(ns))}
    await becomes(lambda: ns.conditions(owner), failure)

    await ns.scale(owner, 0)
    await becomes(lambda: ns.conditions(owner), {})


async def test_a_refused_burst_is_not_sent_whole(ns, kind, source, manager):
    owner = await ns.create(workload(kind, 400, template=NEEDS_ACCOUNT))
    failure = {"ReplicaFailure": ("True", "FailedCreate", refusal(ns))}
    await becomes(lambda: ns.conditions(owner), failure)

    # One attempt for each retry, and the retries back off.
    assert manager.writes(ns.name).count((source, "create", "pods")) < 40


async def test_a_refused_delete_is_reported_until_one_succeeds(ns, kind, source):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    async with refusing(ns, "DELETE", Pod, lambda: ns.delete(pod, dry_run=True)):
        await ns.scale(owner, 0)
        error = f'pods "{pod.name}" is forbidden: {denial(ns)}'
        failure = ("True", "FailedDelete", f"unable to delete pods: {error}")
        await becomes(lambda: ns.conditions(owner), {"ReplicaFailure": failure})
        events = {
            (source, "Normal", "SuccessfulCreate", f"Created pod: {pod.name}"),
            (source, "Warning", "FailedDelete", f"Error deleting: {error}"),
        }
        await becomes(lambda: ns.events(owner), events)

    await ns.reports(owner)
    await becomes(lambda: ns.conditions(owner), {})


async def test_a_terminating_namespace_is_no_failure(ns, kind):
    owner = await ns.create(workload(kind, 0))
    await ns.start_terminating()

    await ns.scale(owner, 2)
    await ns.reports(owner)
    await stays(lambda: ns.conditions(owner), {})
    assert await ns.events(owner) == set()
    assert await ns.list(Pod) == []


async def test_pods_that_a_node_rejects_are_replaced_at_once(ns):
    ns.behave(fail_after=0)
    owner = await ns.create(workload(ReplicaSet, 1))

    async def many_were_made():
        return len(await ns.list(Pod)) >= 12

    await eventually(many_were_made)
    await ns.scale(owner, 0)
