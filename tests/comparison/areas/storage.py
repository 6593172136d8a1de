"""Volumes, a class, claims, and pods that use them.

No two volumes have the same size and no two claims wait at once, so no match is left to chance.
"""

import asyncio

from claims import ephemeral, idle_pod, mounting, volume, volume_claim
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.storage.v1 import StorageClass
from tests.comparison.area import Area
from tests.comparison.areas.pods import delete_pod, fail_pod
from tests.comparison.templates import ON_ONE_NODE, some_of
from tests.comparison.user import NothingToDo
from waiting import eventually

_DRIVER = "example.com/csi"
_CLAIMS = "x", "y", "z"
_MODES = [["ReadWriteOnce", "ReadOnlyMany"]]


def _class_of(user):
    return f"{user.ns.name}-class"


def _is_waiting(claim):
    return claim.status.phase == "Pending"


def _unless_a_claim_waits(user):
    if user.all(PersistentVolumeClaim, where=_is_waiting):
        raise NothingToDo


async def create_class(user):
    name = user.free_name(StorageClass, _class_of(user))
    mode = user.choose("Immediate", "Immediate", "WaitForFirstConsumer")
    manifest = StorageClass(metadata={"name": name}, provisioner=_DRIVER, volume_binding_mode=mode)
    return await user.create(manifest, {"volumeBindingMode": mode})


async def create_volume(user):
    sizes = {f"{user.ns.name}-{number}g": f"{number}Gi" for number in range(1, 7)}
    # A volume under a lost one's name would be wanted by its claim and by the one that waits.
    lost = {claim.spec.volume_name for claim in user.all(PersistentVolumeClaim)}
    name = user.free_name(PersistentVolume, *(name for name in sizes if name not in lost))
    spec = some_of(user, accessModes=_MODES, persistentVolumeReclaimPolicy=["Delete"])
    if not user.choose(0, 1, 1, 1):
        reserved = {
            each.spec.claim_ref.name for each in user.all(PersistentVolume, where=_is_taken)
        }
        claim = user.choose(*(each for each in _CLAIMS if each not in reserved))
        spec["claimRef"] = {"namespace": user.ns.name, "name": claim}
    metadata = {"annotations": {"pv.kubernetes.io/provisioned-by": _DRIVER}}
    manifest = volume(name, sizes[name], metadata, storageClassName=_class_of(user), **spec)
    return await user.create(manifest, spec)


async def create_claim(user):
    _unless_a_claim_waits(user)
    name, size = user.free_name(PersistentVolumeClaim, *_CLAIMS), user.choose("1Gi", "2Gi", "4Gi")
    spec = user.choose({}, {}, {"accessModes": ["ReadOnlyMany"]})
    manifest = volume_claim(name, size, storageClassName=_class_of(user), **spec)
    return await user.create(manifest, {"size": size, **spec})


async def _create_pod(user, name, volumes):
    pod = idle_pod(name, volumes=volumes, **ON_ONE_NODE["spec"])
    return await user.create(pod, {"volumes": volumes})


async def mount(user):
    name = user.free_name(Pod, "a", "b")
    claim = user.pick(PersistentVolumeClaim, where=lambda each: each.name in _CLAIMS)
    return await _create_pod(user, name, mounting(claim.name))


async def mount_ephemeral(user):
    _unless_a_claim_waits(user)
    volumes = ephemeral("scratch", **some_of(user, labels=[{"use": "scratch"}]))
    template = volumes[0]["ephemeral"]["volumeClaimTemplate"]
    template["spec"] = {**template["spec"], "storageClassName": _class_of(user)}
    return await _create_pod(user, user.free_name(Pod, "c", "d"), volumes)


async def select_node(user):
    """As the scheduler does for a claim that is to be provisioned."""
    annotations = {"volume.kubernetes.io/selected-node": "node-1"}
    claim = user.pick(PersistentVolumeClaim, where=_is_waiting)
    return await user.patch(claim, metadata={"annotations": annotations})


async def free_volume(user):
    released = user.pick(PersistentVolume, where=lambda each: each.status.phase == "Released")
    return await user.patch(released, spec={"claimRef": None})


async def lose_volume(user):
    held = user.pick(PersistentVolume, where=lambda each: each.metadata.deletion_timestamp)
    return await user.patch(held, metadata={"finalizers": None})


def delete(kind):
    async def delete(user):
        return await user.delete(user.pick(kind), ["Background"])

    return delete


def _is_taken(each):
    return each.spec.claim_ref is not None


async def _pulse_volume(ns):
    probe = await ns.client.create(volume(f"{ns.name}-probe", storageClassName=ns.name))

    async def phases():
        found = await ns.client.list(PersistentVolume, field_selector={"metadata.name": probe.name})
        return [each.status.phase for each in found]

    async def is_available():
        return await phases() == ["Available"]

    async def is_gone():
        return not await phases()

    await eventually(is_available, timeout=120)
    await ns.delete(probe)
    await eventually(is_gone, timeout=120)


async def _pulse_claim(ns, number):
    """An ephemeral volume's claim is let go, since its pod has no node, and made again."""
    if number == 1:
        await ns.create(idle_pod("probe", placed=False, volumes=ephemeral("scratch")))
    before = await ns.list(PersistentVolumeClaim)
    for claim in before:
        await ns.delete(claim)

    async def is_replaced():
        return {each.uid for each in await ns.list(PersistentVolumeClaim)} - {
            each.uid for each in before
        }

    await eventually(is_replaced, timeout=120)


AREA = Area(
    controllers=["persistentvolume-binder", "pv-protection", "pvc-protection", "ephemeral-volume"],
    flags=lambda directory: ["--pvclaimbinder-sync-period=1s"],
    kinds=[PersistentVolume, PersistentVolumeClaim, StorageClass],
    actions={
        create_volume: 5,
        create_claim: 5,
        create_class: 2,
        mount: 3,
        mount_ephemeral: 2,
        select_node: 1,
        free_volume: 5,
        lose_volume: 2,
        delete(PersistentVolumeClaim): 4,
        delete(PersistentVolume): 2,
        delete(StorageClass): 1,
        delete_pod: 3,
        fail_pod: 1,
    },
    pulse=lambda ns, number: asyncio.gather(_pulse_volume(ns), _pulse_claim(ns, number)),
    is_busy=lambda obj: isinstance(obj, PersistentVolume) and obj.status.phase == "Pending",
)
