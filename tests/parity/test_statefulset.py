"""StatefulSets: the identity of pods, their order, and rolling updates."""

import asyncio

from kcm_controllers.common.pods import is_ready, ready_since
from pyinformer.api.core.v1 import Pod, ServiceAccount
from sandbox import becomes, stays
from sets import (
    REVISION,
    comings_and_goings,
    has_status,
    images,
    moments,
    pod_uids,
    revisions,
    rolls_out,
    set_image,
    stateful_set,
)
from waiting import eventually
from workloads import HOLD, NEVER_READY, bare_pod, controlled_by, with_metadata

CONTROLLERS = ["serviceaccount", "daemonset", "statefulset"]
SOURCE = "statefulset-controller"


def done(verb, pod):
    message = f"{verb} Pod {pod} in StatefulSet web successful"
    return SOURCE, "Normal", f"Successful{verb.title()}", message


async def is_replaced(ns, old):
    async def check():
        return any(
            p.name == old.name and p.uid != old.uid and is_ready(p) for p in await ns.list(Pod)
        )

    await eventually(check)


async def test_pods_come_and_go_in_order(ns, manager):
    ns.behave(ready_after=0.1, stop_after=0.1)
    async with ns.recording(Pod) as history:
        owner = await ns.create(with_metadata(stateful_set(3), annotations={"why": "because"}))
        await rolls_out(ns, owner)
        pod, status = await ns.get(bare_pod("web-1")), (await ns.get(owner)).status
        await ns.scale(owner, 1)
        await rolls_out(ns, owner, 1)

    assert comings_and_goings(history) == ["+web-0", "+web-1", "+web-2", "-web-2", "-web-1"]
    for pods in moments(history):
        assert all(is_ready(p) and not p.metadata.deletion_timestamp for p in pods[:-1])
    (revision,) = (await revisions(ns, owner)).values()
    suffix = revision.name.removeprefix("web-")
    assert revision.metadata.labels == {"app": "web", "controller.kubernetes.io/hash": suffix}
    assert (revision.revision, revision.metadata.annotations) == (1, {"why": "because"})
    counts = "replicas readyReplicas availableReplicas currentReplicas updatedReplicas"
    assert status.to_dict() == {
        **dict.fromkeys(counts.split(), 3),
        **dict.fromkeys(["currentRevision", "updateRevision"], revision.name),
        "observedGeneration": 1,
        "collisionCount": 0,
    }
    assert pod.metadata.labels == {
        "app": "web",
        REVISION: revision.name,
        "statefulset.kubernetes.io/pod-name": "web-1",
        "apps.kubernetes.io/pod-index": "1",
    }
    assert (pod.spec.hostname, pod.spec.subdomain) == ("web-1", "peers")
    assert pod.metadata.generate_name == "web-"
    assert await ns.owners(bare_pod("web-0")) == controlled_by(owner)
    for event in done("create", "web-0"), done("delete", "web-1"):
        await ns.has_event(owner, *event)

    # Once settled, a change that means nothing to it costs no write.
    before = len(manager.writes(ns.name))
    await ns.patch(bare_pod("web-0"), metadata={"annotations": {"note": "1"}})
    await stays(lambda: asyncio.to_thread(lambda: manager.writes(ns.name)[before:]), [])


async def test_an_unready_pod_holds_up_only_an_ordered_set(ns):
    ordered = await ns.create(stateful_set(3, "ordered", NEVER_READY))
    parallel = stateful_set(3, "parallel", NEVER_READY, podManagementPolicy="Parallel")
    parallel = await ns.create(parallel)
    await has_status(ns, parallel, replicas=3, readyReplicas=0)
    await has_status(ns, ordered, replicas=1, readyReplicas=0)

    ns.behave(name="parallel-2", ready_after=None, stop_after=None)
    await ns.scale(parallel, 0)
    await has_status(ns, parallel, replicas=1, currentReplicas=0, updatedReplicas=0)
    assert await ns.pod_names(ordered) == {"ordered-0"}
    await ns.scale(ordered, 0)
    await has_status(ns, ordered, replicas=0)


async def test_the_next_pod_waits_for_min_ready_seconds(ns):
    owner = await ns.create(stateful_set(2, minReadySeconds=2))
    await has_status(ns, owner, replicas=2, readyReplicas=2)
    first, second = await ns.children(owner)
    assert (second.metadata.creation_timestamp - ready_since(first)).total_seconds() >= 2
    await rolls_out(ns, owner, 2)


async def test_the_start_ordinal_moves_the_set(ns):
    owner = await ns.create(stateful_set(2, ordinals={"start": 9}))
    await rolls_out(ns, owner, 2)
    async with ns.recording(Pod) as history:
        await ns.patch(owner, spec={"ordinals": {"start": 10}})
        await becomes(lambda: ns.pod_names(owner), {"web-10", "web-11"})
        await rolls_out(ns, owner, 2)
    assert comings_and_goings(history) == ["+web-11", "-web-9"]


async def test_an_update_goes_from_the_top_down_to_the_partition(ns):
    strategy = {"rollingUpdate": {"partition": 1}}
    spec = {"updateStrategy": strategy, "ordinals": {"start": 4}, "podManagementPolicy": "Parallel"}
    owner = await ns.create(stateful_set(3, **spec))
    await rolls_out(ns, owner)
    async with ns.recording(Pod) as history:
        await set_image(ns, owner, "app:2")
        await has_status(ns, owner, updatedReplicas=2, currentReplicas=1, availableReplicas=3)
    assert comings_and_goings(history) == ["-web-6", "+web-6", "-web-5", "+web-5"]
    names = {number: each.name for number, each in (await revisions(ns, owner)).items()}
    await has_status(ns, owner, currentRevision=names[1], updateRevision=names[2])

    lowest = await ns.get(bare_pod("web-4"))
    await ns.delete(lowest)
    await is_replaced(ns, lowest)
    assert await images(ns, owner) == ["app:1", "app:2", "app:2"]

    await ns.patch(owner, spec={"updateStrategy": {"rollingUpdate": {"partition": 0}}})
    await has_status(ns, owner, currentRevision=names[2], currentReplicas=3, availableReplicas=3)
    assert await images(ns, owner) == ["app:2"] * 3


async def test_a_bad_image_stalls_the_update(ns):
    async def stall(name, **spec):
        owner = await ns.create(stateful_set(2, name, **spec))
        await rolls_out(ns, owner, 2)
        await set_image(ns, owner, NEVER_READY)
        await becomes(lambda: images(ns, owner), ["app:1", NEVER_READY])
        await has_status(ns, owner, replicas=2, readyReplicas=1, updatedReplicas=1)
        await set_image(ns, owner, "app:3")
        await has_status(ns, owner, replicas=2, currentReplicas=1, updatedReplicas=0)
        await stays(lambda: images(ns, owner), ["app:1", NEVER_READY])
        await ns.delete(bare_pod(f"{name}-1"))
        await rolls_out(ns, owner, 2)
        assert await images(ns, owner) == ["app:3"] * 2

    # A type that is spelt out gets no partition by default, which takes another path.
    await asyncio.gather(stall("plain"), stall("spelt", updateStrategy={"type": "RollingUpdate"}))


async def test_on_delete_replaces_only_what_is_deleted(ns):
    owner = await ns.create(stateful_set(2, updateStrategy={"type": "OnDelete"}))
    await rolls_out(ns, owner, 2)
    await set_image(ns, owner, "app:2")
    await has_status(ns, owner, currentReplicas=2, updatedReplicas=0)
    await ns.delete(bare_pod("web-0"))
    await has_status(ns, owner, currentReplicas=1, updatedReplicas=1, readyReplicas=2)
    assert await images(ns, owner) == ["app:2", "app:1"]

    await ns.delete(bare_pod("web-1"))
    first = (await revisions(ns, owner))[1].name
    await has_status(ns, owner, updatedReplicas=2, readyReplicas=2, currentRevision=first)


async def test_a_finished_pod_comes_back_under_its_name(ns):
    owner = await ns.create(stateful_set(2))
    await rolls_out(ns, owner, 2)
    for pod, phase in zip(await ns.children(owner), ["Failed", "Succeeded"], strict=True):
        await ns.patch(pod, status={"phase": phase})
        await is_replaced(ns, pod)
        await ns.has_event(owner, *done("delete", pod.name))


async def test_only_orphans_with_a_member_s_name_are_adopted(ns):
    member = await ns.create(bare_pod("web-0"))
    strangers = [await ns.create(bare_pod(name)) for name in ("web-x", "other-1")]
    owner = await ns.create(stateful_set(1, updateStrategy={"type": "OnDelete"}))

    await ns.has_event(owner, *done("update", "web-0"))
    assert await pod_uids(ns, owner) == {member.uid}
    assert (await ns.get(member)).metadata.labels == {
        "app": "web",
        "statefulset.kubernetes.io/pod-name": "web-0",
        "apps.kubernetes.io/pod-index": "0",
    }
    assert [await ns.owners(each) for each in strangers] == [[], []]

    await ns.patch(strangers[0], metadata={"ownerReferences": controlled_by(owner)})
    await becomes(lambda: ns.owners(strangers[0]), [])


async def test_a_refused_pod_is_reported_and_tried_again(ns):
    owner = await ns.create(stateful_set(1, template={"spec": {"serviceAccountName": "missing"}}))
    message = (
        'create Pod web-0 in StatefulSet web failed error: pods "web-0" is forbidden: error '
        f'looking up service account {ns.name}/missing: serviceaccount "missing" not found'
    )
    await becomes(lambda: ns.events(owner), {(SOURCE, "Warning", "FailedCreate", message)})
    await has_status(ns, owner, replicas=0)

    await ns.create(ServiceAccount(metadata={"name": "missing"}))
    await rolls_out(ns, owner, 1)


async def test_a_set_that_is_being_deleted_only_counts(ns):
    owner = await ns.create(with_metadata(stateful_set(2), finalizers=[HOLD]))
    await rolls_out(ns, owner, 2)
    await ns.delete(owner)
    await has_status(ns, owner, replicas=2)
    await ns.delete(bare_pod("web-0"))
    await has_status(ns, owner, replicas=1, readyReplicas=1, currentReplicas=1)
    await stays(lambda: ns.pod_names(owner), {"web-1"})
