"""StatefulSets: making claims, and who owns them.

No garbage collector runs here. A claim whose owner is gone is one that it would delete.
"""

import asyncio
import uuid

from objects import config_map
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from sandbox import becomes, stays
from sets import has_status, retention, rolls_out, set_image, stateful_set
from waiting import eventually
from workloads import bare_pod, controlled_by, with_metadata

CONTROLLERS = ["serviceaccount", "daemonset", "statefulset"]
SOURCE = "statefulset-controller"


def claim(name, **metadata):
    spec = stateful_set(0, claims=["data"]).spec.volume_claim_templates[0].spec
    return PersistentVolumeClaim(metadata={"name": name, **metadata}, spec=spec)


async def claim_owners(ns, owner):
    """In the order of the ordinals."""
    claims = await ns.list(PersistentVolumeClaim)
    return [await ns.owners(each) for each in claims if f"-{owner.name}-" in each.name]


async def remove(ns, name):
    await ns.delete(claim(name))
    await ns.patch(claim(name), metadata={"finalizers": None})


async def nudged_until(ns, owner, check):
    """The Go binary does not watch claims, and notices a change only when it next syncs."""

    async def attempt():
        await ns.patch(owner, metadata={"annotations": {"nudge": uuid.uuid4().hex}})
        return await check()

    return await eventually(attempt)


async def test_each_pod_gets_its_claims(ns):
    volumes = [{"name": "scratch", "emptyDir": {}}, {"name": "data", "emptyDir": {}}]
    manifest = stateful_set(2, claims=["data", "logs"], template={"spec": {"volumes": volumes}})
    data, logs = manifest.spec.volume_claim_templates
    data = with_metadata(data, labels={"app": "lost", "tier": "db"}, annotations={"a": "b"})
    kept = await ns.create(claim("logs-web-1"))
    owner = await ns.create(manifest.merge({"spec": {"volumeClaimTemplates": [data, logs]}}))
    await rolls_out(ns, owner, 2)

    claims = {each.name: each for each in await ns.list(PersistentVolumeClaim)}
    assert list(claims) == ["data-web-0", "data-web-1", "logs-web-0", "logs-web-1"]
    assert claims["logs-web-1"] == kept
    assert claims["logs-web-0"].metadata.labels == {"app": "web"}
    made = claims["data-web-1"]
    assert made.metadata.labels == {"app": "web", "tier": "db"}
    assert (made.metadata.annotations, made.spec) == ({"a": "b"}, kept.spec)
    volumes = (await ns.get(bare_pod("web-1"))).spec.volumes
    mounted = {volume.name: volume.persistent_volume_claim.claim_name for volume in volumes[:2]}
    assert mounted == {"data": "data-web-1", "logs": "logs-web-1"}
    assert volumes[2].name == "scratch"
    message = "create Claim data-web-0 Pod web-0 in StatefulSet web success"
    await ns.has_event(owner, SOURCE, "Normal", "SuccessfulCreate", message)


async def test_the_policy_decides_who_owns_a_claim(ns):
    async def check(deleted, scaled, order):
        name = f"{deleted}{scaled}{order}".lower()
        spec = {**retention(deleted, scaled), "podManagementPolicy": order}
        owner = await ns.create(stateful_set(2, name, claims=["data"], **spec))
        usual = controlled_by(owner) if deleted == "Delete" else []
        await rolls_out(ns, owner, 2)
        await becomes(lambda: claim_owners(ns, owner), [usual, usual])

        # Neither an update nor a failure may cost a pod its data.
        await set_image(ns, owner, "app:2")
        await rolls_out(ns, owner, 2)
        last = await ns.get(bare_pod(f"{name}-1"))
        await ns.patch(bare_pod(f"{name}-0"), status={"phase": "Failed"})
        assert await claim_owners(ns, owner) == [usual, usual]

        await ns.scale(owner, 1)
        await becomes(lambda: ns.pod_names(owner), {f"{name}-0"})
        await rolls_out(ns, owner, 1)
        departed = controlled_by(last) if scaled == "Delete" else usual
        assert await claim_owners(ns, owner) == [usual, departed]

    choices = ["Retain", "Delete"]
    orders = ["OrderedReady", "Parallel"]
    await asyncio.gather(*(check(d, s, o) for d in choices for s in choices for o in orders))


async def test_a_change_of_policy_reaches_the_claims_and_spares_other_owners(ns):
    friend = await ns.create(config_map("friend", ns.name))
    other = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "friend", "uid": friend.uid}]
    await ns.create(claim("data-web-0", ownerReferences=other))
    owner = await ns.create(stateful_set(1, claims=["data"]))
    await rolls_out(ns, owner, 1)

    await ns.patch(owner, spec=retention("Delete", "Delete"))
    await becomes(lambda: claim_owners(ns, owner), [other + controlled_by(owner)])
    message = "update Pod web-0 in StatefulSet web successful"
    await ns.has_event(owner, SOURCE, "Normal", "SuccessfulUpdate", message)
    await ns.patch(owner, spec=retention("Retain", "Delete"))
    await becomes(lambda: claim_owners(ns, owner), [other])


async def test_a_claim_with_another_controller_is_left_alone(ns):
    boss = controlled_by(await ns.create(config_map("boss", ns.name)))
    theirs = await ns.create(claim("data-web-0", ownerReferences=boss))
    owner = await ns.create(stateful_set(1, claims=["data"], **retention("Delete", "Delete")))
    await rolls_out(ns, owner, 1)
    message = (
        "PersistentVolumeClaim data-web-0 has a conflicting OwnerReference that acts as a manging "
        "controller, the retention policy is ignored for this claim"
    )
    await ns.has_event(owner, SOURCE, "Warning", "ConflictingController", message)
    await ns.scale(owner, 0)
    await rolls_out(ns, owner, 0)
    assert await ns.get(theirs) == theirs


async def test_scaling_up_again_saves_the_claims_of_pods_that_are_still_there(ns):
    owner = await ns.create(stateful_set(2, claims=["data"], **retention("Retain", "Delete")))
    await rolls_out(ns, owner, 2)
    pods = await ns.children(owner)
    ns.behave(stop_after=None)
    await ns.scale(owner, 0)
    await becomes(lambda: claim_owners(ns, owner), list(map(controlled_by, pods)))
    await becomes(lambda: ns.pod_names(owner), {"web-0"})

    await ns.scale(owner, 1)
    await becomes(lambda: claim_owners(ns, owner), [[], controlled_by(pods[1])])


async def test_a_new_pod_waits_until_a_doomed_claim_is_gone(ns):
    owner = await ns.create(stateful_set(1, claims=["data"], **retention("Retain", "Delete")))
    await rolls_out(ns, owner, 1)
    doomed = await ns.get(claim("data-web-0"))
    for replicas in 0, 1:
        await ns.scale(owner, replicas)
        await has_status(ns, owner, replicas=0)
    await stays(lambda: ns.list(Pod), [])

    await remove(ns, doomed.name)
    await nudged_until(ns, owner, lambda: ns.list(Pod))
    fresh = await ns.get(doomed)
    assert (fresh.uid != doomed.uid, fresh.metadata.owner_references) == (True, ())


async def test_a_claim_that_is_being_deleted_is_not_used(ns):
    await ns.delete(await ns.create(claim("data-web-0")))
    owner = await ns.create(stateful_set(1, claims=["data"]))
    message = "create Pod web-0 in StatefulSet web failed error: pvc data-web-0 is being deleted"
    await ns.has_event(owner, SOURCE, "Warning", "FailedCreate", message)

    await ns.patch(claim("data-web-0"), metadata={"finalizers": None})
    await rolls_out(ns, owner, 1)


async def test_a_pending_pod_gets_its_lost_claim_again(ns):
    ns.behave(start_after=None)
    owner = await ns.create(stateful_set(1, claims=["data"]))
    await has_status(ns, owner, replicas=1)
    await remove(ns, "data-web-0")
    (again,) = await nudged_until(ns, owner, lambda: ns.list(PersistentVolumeClaim))
    assert again.name == "data-web-0"


async def test_an_adopted_pod_without_its_volume_is_reported_until_it_is_deleted(ns):
    pod = await ns.create(bare_pod("web-0"))
    owner = await ns.create(stateful_set(1, claims=["data"]))

    async def failures():
        events = await ns.events(owner)
        return {
            message.split(": ")[0] for *_, reason, message in events if reason == "FailedUpdate"
        }

    await becomes(failures, {"update Pod web-0 in StatefulSet web failed error"})
    assert await claim_owners(ns, owner) == [[]]
    assert (await ns.get(pod)).uid == pod.uid

    await ns.delete(pod)
    await rolls_out(ns, owner, 1)


async def test_a_terminating_claim_holds_up_only_its_own_pod(ns):
    owner = await ns.create(stateful_set(3, claims=["data"], podManagementPolicy="Parallel"))
    await rolls_out(ns, owner, 3)
    await ns.delete(claim("data-web-1"))
    for name in "web-1", "web-2":
        await ns.delete(bare_pod(name), grace_period_seconds=0)
    await becomes(lambda: ns.pod_names(owner), {"web-0", "web-2"})
    await stays(lambda: ns.pod_names(owner), {"web-0", "web-2"})
