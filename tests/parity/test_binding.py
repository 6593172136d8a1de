"""persistentvolume-binder and persistentvolume-expander."""

import asyncio

import pytest

from claims import idle_pod, mounting
from pyinformer.api import Quantity
from pyinformer.testing import eventually
from sandbox import becomes, stays
from storeroom import storeroom

CONTROLLERS = ["serviceaccount", "persistentvolume-binder", "persistentvolume-expander"]
FLAGS = ["--pvclaimbinder-sync-period=1s"]  # The Go binary leaves much to that pass.
BY_CONTROLLER = {"pv.kubernetes.io/bound-by-controller": "yes"}
COMPLETED = {"pv.kubernetes.io/bind-completed": "yes"}
MADE = {"annotations": {"pv.kubernetes.io/provisioned-by": "example.com/csi"}}
PENDING, FREE = ("Pending", ""), ("Available", None)


@pytest.fixture
async def room(ns):
    async with storeroom(ns) as room:
        yield room


async def test_the_smallest_volume_that_suits_is_bound(ns, room):
    gold = {"labels": {"tier": "gold"}}
    await room.volume("small", "1Gi", gold)
    await room.volume("other-class", "2Gi", gold, storageClassName="other")
    await room.volume("block", "2Gi", gold, volumeMode="Block")
    await room.volume("read-only", "2Gi", gold, accessModes=["ReadOnlyMany"])
    await room.volume("attributes", "2Gi", gold, volumeAttributesClassName="fast")
    await room.volume("reserved", "2Gi", gold, claimRef=room.reference("someone"))
    await room.volume("unlabelled", "2Gi")
    await room.volume("versatile", "2Gi", gold, accessModes=["ReadWriteOnce", "ReadWriteMany"])
    await ns.delete(await room.volume("going", "2Gi", gold))
    await room.volume("large", "4Gi", gold)
    best = await room.volume("best", "3000Mi", gold)
    await room.are_available()
    expected = {}
    for name, gets in {"a": "best", "b": "large", "c": "versatile", "d": None}.items():
        await room.claim(name, "2Gi", selector={"matchLabels": gold["labels"]})
        await becomes(
            room.claims, expected := {**expected, name: ("Bound", gets) if gets else PENDING}
        )

    claim, best = await ns.get(room.made[-4]), await ns.get(best)
    assert (claim.metadata.annotations, best.metadata.annotations) == (
        {**BY_CONTROLLER, **COMPLETED},
        BY_CONTROLLER,
    )
    status = {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "3000Mi"}}
    assert (claim.status.to_dict(), best.status.phase) == (status, "Bound")
    reference = best.spec.claim_ref.to_dict()
    assert reference.pop("resourceVersion")
    assert reference == {
        "kind": "PersistentVolumeClaim",
        "apiVersion": "v1",
        **room.reference(claim),
    }

    # A volume of any type binds, also when it comes later.
    await room.volume("late", "2Gi", gold, csi=None, nfs={"server": "s", "path": "/"})
    await becomes(room.claims, {**expected, "d": ("Bound", "late")})


async def test_a_burst_of_claims_shares_no_volume(room):
    await asyncio.gather(*(room.volume(f"v{n}") for n in range(12)))
    await asyncio.gather(*(room.claim(f"c{n}") for n in range(16)))

    async def paired():
        volumes, claims = await room.volumes(), await room.claims()
        bound = {(name, volume) for name, (phase, volume) in claims.items() if phase == "Bound"}
        assert len(bound) == 12
        assert bound == {(claim, name) for name, (_, claim) in volumes.items()}

    await eventually(paired)


async def test_either_side_can_ask_for_the_other(ns, room):
    await room.volume("free")
    reserved = await room.volume(
        "reserved", "9Gi", claimRef=room.reference("a"), storageClassName="other"
    )
    asked = await room.volume("asked", "9Gi", volumeAttributesClassName="fast")
    await room.are_available()
    await room.claim("a")
    b = await room.claim("b", volumeName=asked.name, volumeAttributesClassName="fast")
    await becomes(room.claims, bound := {"a": ("Bound", "reserved"), "b": ("Bound", "asked")})
    assert (await ns.annotations(reserved), await ns.annotations(b)) == ({}, COMPLETED)
    assert (await ns.get(b)).status.current_volume_attributes_class_name == "fast"

    free = room.named("free")
    for name, options, problem in [
        ("c", {"size": "2Gi"}, "requested PV is too small"),
        ("d", {"storageClassName": "other"}, "storageClassName does not match"),
        ("e", {"volumeMode": "Block"}, "incompatible volumeMode"),
        ("f", {"accessModes": ["ReadWriteMany"]}, "incompatible accessMode"),
        ("g", {"volumeAttributesClassName": "x"}, "volumeAttributesClassName does not match"),
    ]:
        claim = await room.claim(name, volumeName=free, **options)
        await room.tells(
            claim,
            "Warning",
            "VolumeMismatch",
            f'Cannot bind to requested volume "{free}": {problem}',
        )
    thief = await room.claim("thief", volumeName=asked.name)
    await room.tells(
        thief,
        "Warning",
        "FailedBinding",
        f'volume "{asked.name}" already bound to a different claim.',
    )
    await room.claim("early", volumeName=room.named("later"))
    await room.volume("later")
    refused = dict.fromkeys("cdefg", ("Pending", "free")) | {"thief": ("Pending", "asked")}
    await becomes(room.claims, {**bound, **refused, "early": ("Bound", "later")})


async def test_a_claim_gets_the_default_class_and_goes_to_its_provisioner(ns, room):
    claim = await room.claim("c", storageClassName=None)
    classless = await room.claim("classless", storageClassName="")
    unknown = await room.claim(
        "unknown",
        metadata={"annotations": {"volume.beta.kubernetes.io/storage-class": "absent"}},
        storageClassName=None,
    )
    nothing = "no persistent volumes available for this claim and no storage class is set"
    await room.tells(claim, "Normal", "FailedBinding", nothing)
    await room.tells(
        unknown, "Warning", "ProvisioningFailed", 'storageclass.storage.k8s.io "absent" not found'
    )
    await room.storage_class(
        {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    )
    await room.tells(
        claim,
        "Normal",
        "ExternalProvisioning",
        "Waiting for a volume to be created either by the external provisioner 'example.com/csi' "
        "or manually by the system administrator. If volume creation is delayed, please verify "
        "that the provisioner is running and correctly registered.",
    )
    assert {source for source, *_ in await ns.events(claim)} == {"persistentvolume-controller"}
    keys = [f"volume.{beta}kubernetes.io/storage-provisioner" for beta in ("", "beta.")]
    assert await ns.annotations(claim) == dict.fromkeys(keys, "example.com/csi")
    assert [await ns.get(each) for each in (classless, unknown)] == [classless, unknown]

    made = {"claimRef": room.reference(claim), "persistentVolumeReclaimPolicy": "Delete"}
    wrong = await room.volume("wrong", "1Gi", MADE, volumeMode="Block", **made)
    because = "due to incompatible volumeMode."
    await room.tells(
        claim,
        "Warning",
        "VolumeMismatch",
        f'Cannot bind PersistentVolume "{wrong.name}" to requested PersistentVolumeClaim {because}',
    )
    await room.tells(
        wrong,
        "Warning",
        "VolumeMismatch",
        f'Cannot bind PersistentVolume to requested PersistentVolumeClaim "c" {because}',
    )
    await room.volume("made", "1Gi", MADE, **made)
    await becomes(room.volumes, {"made": ("Bound", "c"), "wrong": ("Released", "c")})


async def test_delayed_binding_leaves_the_choice_to_the_scheduler(ns, room):
    await room.storage_class(
        volumeBindingMode="WaitForFirstConsumer", provisioner="kubernetes.io/no-provisioner"
    )
    chosen = await room.volume("v")
    await room.are_available()
    claim = await room.claim("c")
    await room.tells(
        claim,
        "Normal",
        "WaitForFirstConsumer",
        "waiting for first consumer to be created before binding",
    )
    await ns.create(idle_pod("p", placed=False, volumes=mounting("c")))
    await room.tells(claim, "Normal", "WaitForPodScheduled", "waiting for pod p to be scheduled")
    await ns.patch(claim, metadata={"annotations": {"volume.kubernetes.io/selected-node": "n"}})
    await room.tells(
        claim,
        "Warning",
        "ProvisioningFailed",
        "no volume plugin matched name: kubernetes.io/no-provisioner",
    )
    assert await room.claims() == {"c": PENDING}
    await ns.patch(chosen, spec={"claimRef": room.reference(claim)})
    await becomes(room.claims, {"c": ("Bound", "v")})


async def test_a_released_volume_goes_to_no_one_else(ns, room):
    kept = await room.volume("kept")
    await room.volume("deleted", "2Gi", MADE, persistentVolumeReclaimPolicy="Delete")
    await room.volume("static", "3Gi", persistentVolumeReclaimPolicy="Delete")
    await room.are_available()
    claims = [
        await room.claim(name, size) for name, size in [("c", "3Gi"), ("b", "2Gi"), ("a", "1Gi")]
    ]
    pairs = {"kept": "a", "deleted": "b", "static": "c"}
    await becomes(room.claims, {claim: ("Bound", name) for name, claim in pairs.items()})
    for claim in claims:
        await room.destroy(claim)
    await room.claim("a")
    released = {name: ("Released", claim) for name, claim in pairs.items()}
    await becomes(room.volumes, released)
    await stays(room.volumes, released)
    assert await room.claims() == {"a": PENDING}
    await ns.patch(kept, spec={"claimRef": None})
    await becomes(room.claims, {"a": ("Bound", "kept")})


async def test_a_volume_whose_claim_took_another_is_free_again(ns, room):
    taken = await room.volume("taken")
    claim = await room.claim("c", volumeName=taken.name)
    await becomes(room.claims, {"c": ("Bound", "taken")})
    ours = await room.volume(
        "ours", "1Gi", {"annotations": BY_CONTROLLER}, claimRef=room.reference(claim)
    )
    theirs = await room.volume("theirs", claimRef=room.reference(claim))
    await becomes(
        room.volumes, {"taken": ("Bound", "c"), "ours": FREE, "theirs": ("Available", "c")}
    )
    assert (await ns.annotations(ours), (await ns.get(theirs)).spec.claim_ref.uid) == ({}, "")


async def test_a_claim_is_lost_without_its_volume_and_found_with_it(ns, room):
    volume = await room.volume("v")
    claim = await room.claim("c")
    await becomes(room.claims, {"c": ("Bound", "v")})
    twin = await room.claim("twin", metadata={"annotations": COMPLETED}, volumeName=volume.name)
    await room.tells(
        twin,
        "Warning",
        "ClaimMisbound",
        "Two claims are bound to the same volume, this one is bound incorrectly",
    )
    await room.destroy(twin)
    await room.destroy(volume)
    await room.tells(
        claim,
        "Warning",
        "ClaimLost",
        "Bound claim has lost its PersistentVolume. Data on the volume is lost!",
    )
    assert (await ns.get(claim)).status.to_dict() == {"phase": "Lost"}
    await room.volume("v")
    await becomes(room.claims, {"c": ("Bound", "v")})


async def test_growth_is_left_to_the_resizer(ns, room):
    await room.storage_class(allowVolumeExpansion=True)
    volume = await room.volume("v")
    await room.are_available()
    claim = await room.claim("c")
    await becomes(room.claims, {"c": ("Bound", "v")})
    await ns.patch(claim, spec={"resources": {"requests": {"storage": "2Gi"}}})
    await ns.patch(volume, spec={"capacity": {"storage": "2Gi"}})
    told = "Normal", "ExternalExpanding", "waiting for an external controller to expand this PVC"
    await room.tells(claim, *told)
    assert ("volume_expand", *told) in await ns.events(claim)
    assert (await ns.get(claim)).status.capacity == {"storage": Quantity("1Gi")}


async def test_the_other_manager_finds_nothing_to_change(ns, room, managers, pytestconfig):
    await room.storage_class()
    await room.volume("bound", "5Gi")
    await room.volume("free", accessModes=["ReadOnlyMany"])
    await room.volume("released", claimRef={**room.reference("gone"), "uid": "1"})
    await room.claim("c", "5Gi")
    waiting = await room.claim("waiting", "9Gi")
    await becomes(
        room.volumes, {"bound": ("Bound", "c"), "free": FREE, "released": ("Released", "gone")}
    )
    await becomes(room.claims, {"c": ("Bound", "bound"), "waiting": PENDING})
    await eventually(lambda: ns.events(waiting))

    def everything():
        return asyncio.gather(*map(ns.get, room.made))

    before = await everything()
    other = "kcm" if pytestconfig.getoption("manager") == "go" else "go"
    async with managers.another(other, CONTROLLERS) as process:
        started = "started with" if other == "kcm" else "Caches are synced"
        await eventually(lambda: process.log.read_text().count(started) >= len(CONTROLLERS), 60)
        await stays(everything, before)
