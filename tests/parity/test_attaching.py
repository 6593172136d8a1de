"""attachdetach. The scenarios play the CSI attacher and the kubelet."""

import asyncio
import hashlib

import pytest

from claims import volume, volume_claim
from pyinformer.api.storage.v1 import CSIDriver
from pyinformer.testing import eventually
from sandbox import becomes, stays
from storeroom import storeroom

CONTROLLERS = ["serviceaccount", "attachdetach"]
RUNNING = {"phase": "Running", "containerStatuses": [{"name": "app", "state": {"running": {}}}]}


@pytest.fixture
async def room(ns):
    async with storeroom(ns) as room:
        yield room


async def mounted(room, node, name="v"):
    """A pod that runs on `node` with its volume in use."""
    await room.bound(name)
    pod = await room.pod(f"first-{name}", node, name)
    attachment = await room.play_attacher(name, node.name.removeprefix(room.named("")))
    await becomes(lambda: room.listed(node), {room.in_status(name)})
    await room.ns.patch(node, status={"volumesInUse": [room.in_status(name)]})
    await room.ns.patch(pod, status=RUNNING)
    return pod, attachment


async def test_a_volume_is_listed_once_attached_and_detached_after_its_last_pod(ns, room):
    node, made = await room.node("n"), await room.bound("v")
    a, b = await room.pod("a", node, "v"), await room.pod("b", node, "v")
    (attachment,) = (await eventually(room.attachments)).values()
    digest = hashlib.sha256(f"{made.name}d{node.name}".encode()).hexdigest()
    assert (attachment.name, attachment.spec.attacher) == (f"csi-{digest}", "d")
    await ns.patch(attachment, status={"attached": False, "attachError": {"message": "busy"}})
    failed = f'AttachVolume.Attach failed for volume "{made.name}" : busy'
    await room.tells(a, "Warning", "FailedAttachVolume", failed)
    assert await room.listed(node) == set()

    await room.play_attacher("v", "n")
    done = (
        "Normal",
        "SuccessfulAttachVolume",
        f'AttachVolume.Attach succeeded for volume "{made.name}" ',
    )
    await room.tells(b, *done)
    assert ("attachdetach-controller", *done) in await ns.events(b)
    await becomes(lambda: room.listed(node), {room.in_status("v")})
    assert (await ns.get(node)).status.volumes_attached[0].to_dict()["devicePath"] == ""

    await ns.patch(a, status={"phase": "Succeeded"})
    await ns.patch(b, status=RUNNING)
    await ns.delete(b)
    await stays(room.attached, {("v", "n")})
    await ns.patch(b, status={"containerStatuses": [{"name": "app", "state": {"terminated": {}}}]})
    await becomes(room.attached, set())
    assert await room.listed(node) == set()


async def test_only_what_needs_it_and_is_the_pods_own_is_attached(ns, room):
    node, unmanaged = await room.node("n"), await room.node("unmanaged", managed=False)
    driver = CSIDriver.from_dict({"metadata": {"name": ns.name}, "spec": {"attachRequired": False}})
    room.made.append(await ns.client.create(driver))
    await room.bound("no-attach", csi={"driver": ns.name})
    await room.bound("nfs", csi=None, nfs={"server": "s", "path": "/"})
    await room.bound("elsewhere")
    thief = await room.claim("thief", volumeName=room.named("elsewhere"))
    await ns.patch(thief, status={"phase": "Bound"})
    await room.claim("pending")
    await room.bound("v")
    await room.pod("a", unmanaged, "elsewhere")
    await room.pod("b", node, "no-attach", "nfs", "thief", "pending", "absent", "v")
    await room.play_attacher("v", "n")
    await stays(room.attached, {("v", "n")})


async def test_a_volume_moves_only_when_it_is_unmounted_and_detached(ns, room):
    old, new = await room.node("old"), await room.node("new")
    first, attachment = await mounted(room, old)
    await ns.patch(attachment, metadata={"finalizers": ["external-attacher/d"]})
    second = await room.pod("second", new, "v")
    why = f'Multi-Attach error for volume "{room.named("v")}" Volume is already used by '
    why += "pod(s) first-v"
    await room.tells(second, "Warning", "FailedAttachVolume", why)

    async def state():
        found = await room.attachments()
        going = {key: bool(each.metadata.deletion_timestamp) for key, each in found.items()}
        return going, await room.listed(old)

    await ns.delete(first, grace_period_seconds=0)
    await ns.patch(old, status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    await stays(state, ({("v", "old"): False}, {room.in_status("v")}), 0.8)
    await ns.patch(old, status={"volumesInUse": None})
    await becomes(state, detaching := ({("v", "old"): True}, set()))
    await stays(state, detaching)
    await ns.patch(attachment, metadata={"finalizers": None})
    await becomes(room.attached, {("v", "new")})


@pytest.mark.parametrize("stage", ["attaching", "mounted"])
async def test_a_disk_is_not_attached_twice_when_its_volume_is_deleted_by_force(ns, room, stage):
    old, new = await room.node("old"), await room.node("new")
    if stage == "mounted":
        first, _ = await mounted(room, old)
    else:
        await room.bound("v")
        first = await room.pod("first-v", old, "v")
        await becomes(room.attached, {("v", "old")})
    await room.destroy(volume(room.named("v")))
    await room.bound("twin", csi={"volumeHandle": room.named("v")})
    second = await room.pod("second", new, "twin")
    if stage == "mounted":
        why = f'Multi-Attach error for volume "{room.named("twin")}" Volume is already used by '
        await room.tells(second, "Warning", "FailedAttachVolume", why + "pod(s) first-v")
    await stays(room.attached, {("v", "old")}, 1)

    # Without a volume of that name, the Go binary takes a minute to see that the pod is gone.
    claim = await ns.get(volume_claim("v"))
    await room.volume("v", claimRef=room.reference(claim))
    await room.play_attacher("v", "old")
    await becomes(lambda: room.listed(old), {room.in_status("v")})
    await ns.delete(first, grace_period_seconds=0)
    await ns.patch(old, status={"volumesInUse": None})
    await becomes(room.attached, {("twin", "new")})


async def test_a_volume_stays_for_a_running_pod_whose_claim_is_lost(ns, room):
    """The node does not list them as in use, so only the pods hold them, with no wait."""
    node = await room.node("n")
    for name in "lost", "vanished":
        await room.bound(name)
        await ns.patch(await room.pod(name, node, name), status=RUNNING)
        await room.play_attacher(name, "n")
    await becomes(lambda: room.listed(node), both := set(map(room.in_status, ["lost", "vanished"])))
    await ns.patch(volume_claim("lost"), status={"phase": "Lost"})
    await room.destroy(volume(room.named("vanished")))
    await ns.patch(node, status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    await stays(room.attached, {("lost", "n"), ("vanished", "n")}, 1)
    assert await room.listed(node) == both


async def test_a_shareable_volume_goes_to_several_nodes(room):
    await room.bound("v", accessModes=["ReadWriteMany"])
    for name in "ab":
        await room.pod(name, await room.node(name), "v")
    await asyncio.gather(*(room.play_attacher("v", name) for name in "ab"))
    assert await room.attached() == {("v", "a"), ("v", "b")}


async def test_a_node_out_of_service_loses_even_a_mounted_volume(ns, room):
    node = await room.node("n")
    pod, _ = await mounted(room, node)
    await ns.patch(
        node, spec={"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}
    )
    await stays(room.attached, {("v", "n")})
    await ns.delete(pod, grace_period_seconds=0)
    await becomes(room.attached, set())


async def test_the_other_manager_takes_over_what_it_finds(
    ns, room, managers, pytestconfig, manager
):
    busy, idle = await room.node("busy"), await room.node("idle")
    await mounted(room, busy, "kept")
    leaver, _ = await mounted(room, idle, "left")
    before = await ns.get(busy), (await room.attachments())["kept", "busy"]
    assert manager.take_problems() == []
    chosen = pytestconfig.getoption("manager")
    await managers.stop()
    try:
        await ns.delete(leaver, grace_period_seconds=0)
        await ns.patch(idle, status={"volumesInUse": None})
        async with managers.another("kcm" if chosen == "go" else "go", CONTROLLERS):
            await becomes(room.attached, {("kept", "busy")})
            assert await room.listed(idle) == set()
            await stays(lambda: asyncio.gather(*map(ns.get, before)), list(before))
    finally:
        manager.process = (await managers.switch_to(chosen, CONTROLLERS)).process
