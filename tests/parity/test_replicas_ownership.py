"""ReplicaSets and ReplicationControllers: adopting pods and letting them go."""

from objects import config_map
from pyinformer.api.core.v1 import Pod
from sandbox import becomes, stays
from workloads import (
    HOLD,
    all_available,
    bare_pod,
    controlled_by,
    replica_set,
    with_metadata,
    workload,
)


def mention(obj):
    """An owner reference that claims no control."""
    return {"apiVersion": "v1", "kind": "ConfigMap", "name": obj.name, "uid": obj.uid}


async def test_an_existing_orphan_is_adopted_and_keeps_its_other_owners(ns, kind):
    other = mention(await ns.create(config_map("other")))
    orphan = await ns.create(with_metadata(bare_pod("orphan"), ownerReferences=[other]))
    await ns.manager_catches_up()

    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    assert await ns.owners(orphan) == [*controlled_by(owner), other]
    assert [pod.name for pod in await ns.list(Pod)] == ["orphan"]
    assert await ns.events(owner) == set()


async def test_a_later_orphan_is_adopted_and_the_surplus_deleted(ns, kind):
    ns.behave(name="late", start_after=None, stop_after=None)
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    original = await ns.pod_names(owner)

    late = await ns.create(bare_pod("late", nodeName="node-1"))
    await becomes(lambda: ns.owners(late), controlled_by(owner))
    await becomes(lambda: ns.pod_names(owner), original)
    assert (await ns.get(late)).metadata.deletion_timestamp


async def test_a_pod_is_adopted_when_its_labels_come_to_match(ns, kind):
    owner = await ns.create(workload(kind, 0))
    pod = await ns.create(with_metadata(bare_pod("stray", app="other"), finalizers=[HOLD]))
    await ns.reports(owner)

    await ns.patch(pod, metadata={"labels": {"app": "web"}})
    await becomes(lambda: ns.owners(pod), controlled_by(owner))


async def test_a_pod_that_loses_its_reference_is_adopted_again(ns, kind):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    await ns.patch(pod, metadata={"ownerReferences": None})
    await becomes(lambda: ns.owners(pod), controlled_by(owner))
    await stays(lambda: ns.pod_names(owner), {pod.name})


async def test_a_relabelled_pod_is_released_and_replaced(ns, kind):
    other = mention(await ns.create(config_map("other")))
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    references = [*controlled_by(owner), other]
    await ns.patch(pod, metadata={"labels": {"app": "debug"}, "ownerReferences": references})
    await becomes(lambda: ns.owners(pod), [other])

    async def apps():
        return sorted(pod.metadata.labels["app"] for pod in await ns.list(Pod))

    await becomes(apps, ["debug", "web"])
    await ns.reports(owner, **all_available(1))


async def test_taken_finished_and_terminating_pods_are_left_alone(ns, kind):
    rival = await ns.create(config_map("rival"))
    taken = await ns.create(with_metadata(bare_pod("taken"), ownerReferences=controlled_by(rival)))
    finished = await ns.create(bare_pod("finished", nodeName="nowhere"))
    await ns.patch(finished, status={"phase": "Failed"})
    terminating = await ns.create(bare_pod("terminating", nodeName="nowhere"))
    await ns.delete(terminating)
    await ns.manager_catches_up()

    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    assert await ns.owners(taken) == controlled_by(rival)
    assert await ns.owners(finished) == []
    assert await ns.owners(terminating) == []
    assert len(await ns.list(Pod)) == 4


async def test_the_pods_of_an_earlier_namesake_are_left_alone(ns, kind):
    earlier = await ns.create(workload(kind, 1))
    await ns.reports(earlier, **all_available(1))
    (pod,) = await ns.list(Pod)
    await ns.delete(earlier, propagation="Background")

    later = await ns.create(workload(kind, 1))
    await ns.reports(later, **all_available(1))
    assert await ns.owners(pod) == controlled_by(earlier)
    assert len(await ns.list(Pod)) == 2


async def test_an_owner_being_deleted_only_counts(ns, kind):
    owner = await ns.create(with_metadata(workload(kind, 2), finalizers=[HOLD]))
    await ns.reports(owner, **all_available(2))
    lost, relabelled = await ns.list(Pod)
    await ns.delete(owner, propagation="Background")
    await ns.reports(owner, **all_available(2))

    orphan = await ns.create(bare_pod("orphan"))
    await ns.patch(relabelled, metadata={"labels": {"app": "debug"}})
    await ns.delete(lost, grace_period_seconds=0)
    await ns.reports(owner)
    await stays(lambda: ns.pod_names(owner), {relabelled.name})
    assert await ns.owners(orphan) == []


async def test_a_replica_set_selects_by_expression(ns):
    await ns.create(bare_pod("in", app="canary"))
    outside = await ns.create(bare_pod("out", app="other"))
    await ns.manager_catches_up()

    expression = {"key": "app", "operator": "In", "values": ["web", "canary"]}
    selector = {"matchLabels": None, "matchExpressions": [expression]}
    owner = await ns.create(replica_set(1, selector=selector))
    await ns.reports(owner, **all_available(1) | {"fullyLabeledReplicas": 0})
    assert await ns.pod_names(owner) == {"in"}
    assert await ns.owners(outside) == []
