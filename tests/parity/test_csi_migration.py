"""In-tree volumes that CSI drivers serve. The scenarios play the CSI sidecars and the kubelet."""

import asyncio
import hashlib
from functools import partial

import pytest

from claims import idle_pod
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from pyinformer.api.storage.v1 import CSINode, StorageClass, VolumeAttachment
from sandbox import becomes, stays
from storeroom import storeroom

CONTROLLERS = [
    "serviceaccount",
    "attachdetach",
    "persistentvolume-binder",
    "persistentvolume-expander",
]
FLAGS = ["--pvclaimbinder-sync-period=1s"]
PROVISIONED_BY, MIGRATED_TO = "pv.kubernetes.io/provisioned-by", "pv.kubernetes.io/migrated-to"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"
EXTERNAL_DELETER = "external-provisioner.volume.kubernetes.io/finalizer"
ZONE, BETA_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
URI = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d"
SHARE = {"secretName": "azure-storage-account-acct-secret", "shareName": "s"}
ANY_ZONE = "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d"

# For each plug-in: its driver, a volume's source, and that volume's handle.
PLUGINS = {
    "aws-ebs": (
        "ebs.csi.aws.com",
        {"awsElasticBlockStore": {"volumeID": "aws://z/vol-1"}},
        "vol-1",
    ),
    "gce-pd": ("pd.csi.storage.gke.io", {"gcePersistentDisk": {"pdName": "d"}}, ANY_ZONE),
    "azure-disk": (
        "disk.csi.azure.com",
        {"azureDisk": {"diskName": "d", "diskURI": URI, "kind": "Managed"}},
        URI,
    ),
    "azure-file": ("file.csi.azure.com", {"azureFile": SHARE}, "#acct#s#{volume}#{namespace}"),
    "cinder": ("cinder.csi.openstack.org", {"cinder": {"volumeID": "c"}}, "c"),
    "vsphere-volume": (
        "csi.vsphere.vmware.com",
        {"vsphereVolume": {"volumePath": "[ds] d.vmdk"}},
        "[ds] d.vmdk",
    ),
    "portworx-volume": ("pxd.portworx.com", {"portworxVolume": {"volumeID": "p"}}, "p"),
}
# For each plug-in: more members for an inline volume, and the access mode and CSI source it gets.
XFS = {"fsType": "xfs", "readOnly": True}
AZURE_ATTRIBUTES = {"kind": "Managed", "cachingmode": "ReadWrite", "fstype": "xfs"}
INLINE = {
    "aws-ebs": (XFS, "ReadWriteOnce", {**XFS, "volumeAttributes": {"partition": "0"}}),
    "gce-pd": (XFS, "ReadOnlyMany", {**XFS, "volumeAttributes": {"partition": ""}}),
    "azure-disk": (XFS, "ReadWriteOnce", {**XFS, "volumeAttributes": AZURE_ATTRIBUTES}),
    "azure-file": (
        {"readOnly": True},
        "ReadWriteMany",
        {"readOnly": True, "volumeAttributes": {"sharename": "s"}},
    ),
    "cinder": (XFS, "ReadWriteOnce", XFS),
    "vsphere-volume": ({"fsType": "xfs"}, "ReadWriteOnce", {"fsType": "xfs"}),
    "portworx-volume": (XFS, "ReadOnlyMany", {"fsType": "xfs"}),
}


@pytest.fixture
async def room(ns):
    async with storeroom(ns) as room:
        yield room


async def list_as_migrated(room, node):
    plugins = ",".join(f"kubernetes.io/{name}" for name in PLUGINS)
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": plugins}
    manifest = {
        "metadata": {"name": node.name, "annotations": annotations},
        "spec": {"drivers": []},
    }
    room.made.append(await room.ns.client.create(CSINode.from_dict(manifest)))


async def migrated_node(room, name):
    await list_as_migrated(room, node := await room.node(name))
    return node


async def attachments(room, node):
    return [a for a in await room.ns.list(VolumeAttachment) if a.spec.node_name == node.name]


async def are_attached(room, node, expected):
    """Waits for an attachment of each (driver, handle, source), and completes them."""

    async def specs():
        return {each.name: each.spec.to_dict() for each in await attachments(room, node)}

    await becomes(
        specs,
        {
            "csi-" + hashlib.sha256(f"{handle}{driver}{node.name}".encode()).hexdigest(): {
                "attacher": driver,
                "nodeName": node.name,
                "source": source,
            }
            for driver, handle, source in expected
        },
    )
    for each in await attachments(room, node):
        room.made.append(each)
        await room.ns.patch(each, status={"attached": True})
    names = {f"kubernetes.io/csi/{driver}^{handle}" for driver, handle, _ in expected}
    await becomes(lambda: room.listed(node), names)


async def bound(room, name, source, metadata=None, **spec):
    await room.volume(name, metadata=metadata, csi=None, **source, **spec)
    modes = spec.get("accessModes", ["ReadWriteOnce"])
    claim = await room.claim(name, volumeName=room.named(name), accessModes=modes)
    await becomes(lambda: phase(room, claim), "Bound")


async def phase(room, obj):
    return (await room.ns.get(obj)).status.phase


async def annotation(room, obj, name):
    return (await room.ns.get(obj)).metadata.annotations.get(name)


async def provision_and_expand(room, plugin):
    """Returns the attachment that the new volume should get."""
    ns, name, in_tree = room.ns, room.named(plugin), f"kubernetes.io/{plugin}"
    driver, source, handle = PLUGINS[plugin]
    manifest = {"metadata": {"name": name}, "provisioner": in_tree, "allowVolumeExpansion": True}
    room.made.append(await ns.client.create(StorageClass.from_dict(manifest)))
    claim = await room.claim(plugin, storageClassName=name)
    await becomes(lambda: ns.annotations(claim), {PROVISIONER: driver, BETA_PROVISIONER: driver})

    finalizers = ["kubernetes.io/pv-controller", EXTERNAL_DELETER]
    volume = await room.volume(
        plugin,
        metadata={"annotations": {PROVISIONED_BY: in_tree}, "finalizers": finalizers},
        claimRef=room.reference(claim),
        storageClassName=name,
        persistentVolumeReclaimPolicy="Delete",
        csi=None,
        **source,
    )
    await becomes(lambda: phase(room, claim), "Bound")
    await becomes(lambda: ns.annotations(volume), {PROVISIONED_BY: in_tree, MIGRATED_TO: driver})
    finalizers = (await ns.get(volume)).metadata.finalizers
    assert finalizers == (EXTERNAL_DELETER, "kubernetes.io/pv-protection")

    await ns.patch(claim, spec={"resources": {"requests": {"storage": "2Gi"}}})
    message = f"CSI migration enabled for {in_tree}; waiting for external resizer to expand the pvc"
    await room.tells(claim, "Normal", "ExternalExpanding", message)
    await becomes(lambda: annotation(room, claim, "volume.kubernetes.io/storage-resizer"), driver)
    return driver, handle.format(volume=name, namespace=ns.name), {"persistentVolumeName": name}


def inline(room, plugin):
    """Returns a pod's volume, and the attachment that it should get."""
    driver, source, handle = PLUGINS[plugin]
    more, mode, csi = INLINE[plugin]
    handle = handle.format(volume=plugin, namespace=room.ns.name)
    csi = {"driver": driver, "volumeHandle": handle, **csi}
    if plugin == "azure-file":
        csi["nodeStageSecretRef"] = {"name": SHARE["secretName"], "namespace": room.ns.name}
    spec = {"accessModes": [mode], "csi": csi, "volumeMode": "Filesystem"}
    volume = {"name": plugin, **{member: each | more for member, each in source.items()}}
    return volume, (driver, handle, {"inlineVolumeSpec": spec})


async def test_each_plug_ins_volumes_are_served_by_its_driver_and_handed_over(
    ns, room, managers, pytestconfig, manager
):
    node = await migrated_node(room, "n")
    expected = await asyncio.gather(*(provision_and_expand(room, name) for name in PLUGINS))
    user = await room.pod("claims", node, *PLUGINS)
    await are_attached(room, node, expected)
    await ns.delete(user, grace_period_seconds=0)
    await are_attached(room, node, [])

    volumes, held = zip(*(inline(room, name) for name in PLUGINS), strict=True)
    user = await ns.create(idle_pod("inline", nodeName=node.name, volumes=volumes))
    await are_attached(room, node, held)
    for name in "ebs.csi.aws.com-vol-1", "pd.csi.storage.gke.io-d", URI:
        message = f'AttachVolume.Attach succeeded for volume "{name}" '
        await room.tells(user, "Normal", "SuccessfulAttachVolume", message)

    # The claims' pod shares six of the disks. Azure File's handle holds the volume's name.
    other = await room.pod("claims", node, *PLUGINS)
    await are_attached(room, node, [*held, expected[3]])

    chosen = pytestconfig.getoption("manager")

    async def state():
        kinds = PersistentVolume, PersistentVolumeClaim
        found = [each for kind in kinds for each in await ns.list(kind) if ns.name in each.key]
        found += await attachments(room, node)
        # At its start the Go binary writes a node's list again, in random order.
        found += [await ns.get(node)] if chosen == "go" else []
        listed = set((await ns.get(node)).status.volumes_attached)
        return {each.uid: each.resource_version for each in found}, listed

    before = await state()
    idle = await migrated_node(room, "idle")
    leaver = await ns.create(idle_pod("leaver", nodeName=idle.name, volumes=[volumes[1]]))
    await are_attached(room, idle, [held[1]])
    assert manager.take_problems() == []
    await managers.stop()
    try:
        await ns.delete(leaver, grace_period_seconds=0)
        async with managers.another("kcm" if chosen == "go" else "go", CONTROLLERS, FLAGS):
            await are_attached(room, idle, [])
            await ns.delete(idle)
            await stays(state, before, 1.5)
            await ns.delete(user, grace_period_seconds=0)
            await ns.delete(other, grace_period_seconds=0)
            await are_attached(room, node, [])
    finally:
        manager.process = (await managers.switch_to(chosen, CONTROLLERS, FLAGS)).process


async def test_a_handle_depends_on_zones_secrets_and_the_form_of_the_id(room):
    gce, place = PLUGINS["gce-pd"][0], "projects/UNSPECIFIED/{}/disks/d".format
    disk = {"gcePersistentDisk": {"pdName": "d"}}
    group = {"annotations": {"kubernetes.io/azure-file-resource-group": "g"}}
    share = {"azureFile": {"secretName": "key", "shareName": "s", "secretNamespace": "keys"}}
    volumes = {
        "zonal": (disk, {"labels": {ZONE: "a-b-c"}}),
        "beta": (disk, {"labels": {ZONE: "a-b-c", BETA_ZONE: "a-b-d"}}),
        "regional": (disk, {"labels": {ZONE: "a-b-c__a-b-d"}}),
        "share": (share, group),
        "bare": ({"awsElasticBlockStore": {"volumeID": "disk"}}, None),
        "two-regions": (disk, {"labels": {ZONE: "a-b-c__a-x-c"}}),
        "malformed": ({"awsElasticBlockStore": {"volumeID": "aws://z/disk"}}, None),
        "blob": ({"azureDisk": {"diskName": "d", "diskURI": "https://a/vhds/d.vhd"}}, None),
    }
    await asyncio.gather(*(bound(room, name, *each) for name, each in volumes.items()))
    await room.pod("p", node := await migrated_node(room, "n"), *volumes)
    handles = {
        "zonal": (gce, place("zones/a-b-c")),
        "beta": (gce, place("zones/a-b-d")),
        "regional": (gce, place("regions/a-b")),
        "share": ("file.csi.azure.com", f"g#key#s#{room.named('share')}#keys"),
        "bare": ("ebs.csi.aws.com", "disk"),
    }
    expected = [(*each, {"persistentVolumeName": room.named(n)}) for n, each in handles.items()]
    await are_attached(room, node, expected)


async def test_only_portworx_waits_for_the_node_to_list_it_as_migrated(ns, room):
    node = await room.node("n")
    await bound(room, "ebs", {"awsElasticBlockStore": {"volumeID": "vol-2"}})
    await bound(room, "px", {"portworxVolume": {"volumeID": "p2"}})
    user = await room.pod("p", node, "px", "ebs")
    ebs = "ebs.csi.aws.com", "vol-2", {"persistentVolumeName": room.named("ebs")}
    await are_attached(room, node, [ebs])

    await list_as_migrated(room, node)
    await stays(lambda: phase(room, user), "Pending")
    await ns.patch(user, metadata={"labels": {"touched": "yes"}})  # The Go binary needs an event.
    portworx = "pxd.portworx.com", "p2", {"persistentVolumeName": room.named("px")}
    await are_attached(room, node, [ebs, portworx])


async def test_a_disk_has_one_writer_in_tree_inline_or_as_csi(ns, room):
    old, new = await migrated_node(room, "old"), await migrated_node(room, "new")
    source, handle = {"gcePersistentDisk": {"pdName": "one"}}, ANY_ZONE.removesuffix("d") + "one"
    await bound(room, "v", source, accessModes=["ReadWriteMany"])
    await room.pod("first", old, "v")
    driver = PLUGINS["gce-pd"][0]
    await are_attached(room, old, [(driver, handle, {"persistentVolumeName": room.named("v")})])

    await room.volume("csi", csi={"driver": driver, "volumeHandle": handle})
    await room.claim("csi", volumeName=room.named("csi"))
    volumes = [{"name": "v", **source}]
    third, fourth = await migrated_node(room, "third"), await migrated_node(room, "fourth")
    waiting = [await room.pod("same", new, "v"), await room.pod("csi", third, "csi")]
    waiting.append(await ns.create(idle_pod("inline", nodeName=fourth.name, volumes=volumes)))
    room.made.append(waiting[-1])
    for user in waiting:
        await becomes(partial(warnings, room, user), {"Volume is already used by pod(s) first"})
    assert await room.attached() == {("v", "old")}


async def warnings(room, pod):
    events = await room.ns.events(pod)
    return {text.rpartition('" ')[2] for _, _, why, text in events if why == "FailedAttachVolume"}


async def test_what_an_in_tree_plug_in_began_is_marked_for_its_driver_and_nothing_else(ns, room):
    begun = await room.claim(
        "begun",
        metadata={"annotations": {BETA_PROVISIONER: "kubernetes.io/cinder"}},
        storageClassName="",
    )
    marks = {PROVISIONER: "example.com/csi", MIGRATED_TO: "ebs.csi.aws.com"}
    wrong = await room.claim("wrong", metadata={"annotations": marks}, storageClassName="")
    gone = {
        "claimRef": {**room.reference("x"), "uid": "1"},
        "csi": None,
        "cinder": {"volumeID": "c"},
    }
    gone["persistentVolumeReclaimPolicy"] = "Delete"
    made = {"annotations": {PROVISIONED_BY: "kubernetes.io/cinder"}}
    provisioned, static = (
        await room.volume("a", metadata=made, **gone),
        await room.volume("b", **gone),
    )

    await becomes(lambda: annotation(room, begun, MIGRATED_TO), "cinder.csi.openstack.org")
    await becomes(lambda: annotation(room, wrong, MIGRATED_TO), None)
    await becomes(lambda: phase(room, static), "Failed")
    why = f'error getting deleter volume plugin for volume "{static.name}": '
    why += "no volume plugin matched"
    await room.tells(static, "Warning", "VolumeFailedDelete", why)
    assert (await ns.get(static)).status.message == why
    await becomes(lambda: phase(room, provisioned), "Released")
    await stays(lambda: phase(room, provisioned), "Released", 1.2)
    assert await ns.annotations(static) == {}
