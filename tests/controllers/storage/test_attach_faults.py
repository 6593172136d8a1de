"""Attaching and detaching with caches that lag, nodes that die, and volumes that are not ours."""

import asyncio
import math
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from claims import volume, volume_claim
from kcm_controllers.storage.attachdetach import AttachDetachController
from kcm_controllers.storage.attachdetach.decisions import multi_attach_message
from kcm_controllers.storage.attachdetach.disks import Disk
from kcm_controllers.storage.in_tree import unsupported
from objects import pod
from pyinformer import Manager
from pyinformer.testing import hang, lose_reply, refuse
from sandbox import Sandbox, becomes, stays
from storeroom import storeroom
from waiting import eventually


@pytest.fixture
async def room(client, namespace, plane):
    async with storeroom(Sandbox(client, namespace, plane, None)) as room:
        yield room


@pytest.fixture
def running(proxied, namespace):
    @asynccontextmanager
    async def running(around=None, **options):
        manager = Manager("test", namespace=namespace, shutdown_timeout=0.01, around=around)
        manager.add(AttachDetachController(**options))
        async with manager.running(proxied):
            await manager.wait_for_sync(30)
            yield

    return running


async def attached(room, name):
    node = await room.node(name)
    await room.bound(name)
    user = await room.pod(name, node, name)
    await room.play_attacher(name, name)
    await becomes(lambda: room.listed(node), {room.in_status(name)})
    return node, user


@pytest.mark.parametrize("lost", [False, True])
async def test_a_lagging_cache_attaches_nothing_twice(room, running, proxy, lost):
    nodes = [await room.node(name) for name in "abc"]
    await room.bound("v")
    await room.bound("twin", csi={"volumeHandle": room.named("v")})
    async with running():
        proxy.pause_watches("volumeattachments")
        proxy.intercept(lambda r: lost and r.path.endswith("attachments") and r.body, lose_reply)
        for node, claim in zip(nodes, ["v", "v", "twin"], strict=True):
            await room.pod(node.name, node, claim)
        first = await eventually(room.attached)
        await stays(room.attached, first)
        proxy.resume_watches("volumeattachments")
        await stays(room.attached, first)
    assert len(first) == 1


async def test_a_mount_that_the_cache_has_not_seen_stops_a_detach(room, running, proxy):
    async with running():
        node, user = await attached(room, "v")

        async def mount_meanwhile(proxy, request):
            await room.ns.patch(node, status={"volumesInUse": [room.in_status("v")]})
            return await proxy.forward(request)

        proxy.intercept(lambda r: r.method == "GET" and r.path.endswith(node.name), mount_meanwhile)
        await room.ns.delete(user, grace_period_seconds=0)

        async def in_use():
            return (await room.ns.get(node)).status.volumes_in_use

        await eventually(in_use)
        await becomes(lambda: room.listed(node), {room.in_status("v")})
        assert await room.attached() == {("v", "v")}


@pytest.mark.parametrize(
    ("force_after", "left"), [(0.2, {"ready"}), (math.inf, {"ready", "dead", "gone"})]
)
async def test_a_mounted_volume_is_forced_only_from_a_node_that_is_down(
    room, running, force_after, left
):
    async with running(force_after=force_after):
        pairs = await asyncio.gather(*(attached(room, name) for name in ("ready", "dead", "gone")))
        for name, (node, _) in zip(("ready", "dead", "gone"), pairs, strict=True):
            await room.ns.patch(node, status={"volumesInUse": [room.in_status(name)]})
        await room.ns.patch(
            pairs[1][0], status={"conditions": [{"type": "Ready", "status": "Unknown"}]}
        )
        await stays(room.attached, {(name, name) for name in ("ready", "dead", "gone")})
        await room.ns.delete(pairs[2][0])
        for _, user in pairs:
            await room.ns.delete(user, grace_period_seconds=0)
        await becomes(room.attached, expected := {(name, name) for name in left})
        await stays(room.attached, expected)


async def test_what_an_in_tree_plug_in_attached_is_left_and_a_new_one_is_warned_of(room, running):
    node = await room.node("n")
    target = {"targetPortal": "target:3260", "iqn": "iqn.2020-01.com.example:disk", "lun": 0}
    await room.bound("disk", csi=None, iscsi=target)
    theirs = {"kubernetes.io/iscsi/target:0"}
    listed = [{"name": name, "devicePath": ""} for name in [*theirs, room.in_status("stale")]]
    await room.ns.patch(node, status={"volumesAttached": listed})
    async with running():
        await becomes(lambda: room.listed(node), theirs)
        why = unsupported("attaching a volume of type iscsi")
        await room.tells(await room.pod("p", node, "disk"), "Warning", "FailedAttachVolume", why)
        assert await room.attached() == set()


@pytest.mark.parametrize("restart", [False, True])
async def test_a_running_pod_keeps_a_volume_that_its_claim_has_lost(room, running, restart):
    names = ["lost", "vanished"] if restart else ["lost", "vanished", "unclaimed"]
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(running(force_after=0.05))
        pairs = await asyncio.gather(*(attached(room, name) for name in names))
        for name, (node, user) in zip(names, pairs, strict=True):
            await room.ns.patch(node, status={"volumesInUse": [room.in_status(name)]})
            await room.ns.patch(user, status={"phase": "Running"})
        if restart:
            await stack.aclose()
        await room.ns.patch(volume_claim("lost"), status={"phase": "Lost"})
        await room.destroy(volume(room.named("vanished")))
        await room.destroy(volume_claim("unclaimed"))
        for node, _ in pairs:
            await room.ns.patch(node, status={"conditions": [{"type": "Ready", "status": "False"}]})
        if restart:
            await stack.enter_async_context(running(force_after=0.05))
        await stays(room.attached, {(name, name) for name in names}, 0.8)
        for _, user in pairs:
            await room.ns.delete(user, grace_period_seconds=0)
        await becomes(room.attached, set())


async def test_an_attachment_of_no_known_volume_goes_only_for_a_node_that_waits(room, running):
    old, new = await room.node("old"), await room.node("new")
    for name in "wanted", "idle":
        await room.ns.client.create(Disk(name, "d", room.named(name), False).attachment(old.name))
    await room.bound("twin", csi={"volumeHandle": room.named("wanted")})
    await room.pod("p", new, "twin")
    async with running():
        await becomes(room.attached, {("idle", "old"), ("twin", "new")})
        await stays(room.attached, {("idle", "old"), ("twin", "new")})


async def test_refused_attachments_keep_no_other_volume_away(room, running, proxy):
    node, names = await room.node("n"), [f"refused-{number}" for number in range(12)]
    await asyncio.gather(*map(room.bound, [*names, "v"]))
    await room.pod("p", node, *names, "v")
    proxy.intercept(
        lambda r: r.path.endswith("attachments") and b"-refused-" in (r.body or b""), refuse(403)
    )
    async with running():
        await room.play_attacher("v", "n")
        await becomes(lambda: room.listed(node), {room.in_status("v")})


@pytest.mark.parametrize("method", ["POST", "DELETE"])
async def test_a_request_that_hangs_holds_up_no_other_volume(room, running, proxy, method):
    def is_stuck(request):
        return request.method == method and "/volumeattachments" in request.path

    node = await room.node("n")
    await asyncio.gather(room.bound("stuck"), room.bound("v"))
    proxy.intercept(is_stuck, hang)
    first = await room.pod("first", node, "stuck")
    async with running():
        if method == "DELETE":
            await room.play_attacher("stuck", "n")
            await room.ns.delete(first, grace_period_seconds=0)
        await eventually(lambda: any(map(is_stuck, proxy.requests)))
        second = await room.pod("second", node, "v")
        await room.play_attacher("v", "n")
        await becomes(lambda: room.listed(node), {room.in_status("v")})
        await room.ns.delete(second, grace_period_seconds=0)
        await becomes(room.attached, {("stuck", "n")} if method == "DELETE" else set())
        assert await room.listed(node) == set()
        assert sum(map(is_stuck, proxy.requests)) == 2


async def test_a_shared_volumes_attachment_is_work_for_its_own_node_alone(room, running):
    shared = await room.bound("v", accessModes=["ReadWriteMany"])
    nodes, reconciled = [await room.node(name) for name in "abc"], []

    @asynccontextmanager
    async def note(attempt):
        reconciled.append(attempt.key)
        yield

    for node in nodes:
        await room.pod(node.name, node, "v")
    async with running(around=note):
        await becomes(room.attached, {("v", name) for name in "abc"})
        await stays(room.attached, {("v", name) for name in "abc"})
        reconciled.clear()
        await room.ns.patch(shared, metadata={"finalizers": ["external-attacher/d"]})
        await room.ns.patch(volume_claim("v"), metadata={"labels": {"backed-up": "yes"}})
        await room.play_attacher("v", "a")
        await becomes(lambda: room.listed(nodes[0]), {room.in_status("v")})
    assert set(reconciled) == {nodes[0].name}


@pytest.mark.parametrize(
    ("holders", "ending"),
    [
        ([], "exclusively attached to one node and can't be attached to another"),
        ([pod("secret", "other")], "used by 1 pod(s) in different namespaces"),
        (
            [pod("b"), pod("secret", "other"), pod("a")],
            "used by pod(s) a, b and 1 pod(s) in different namespaces",
        ),
    ],
)
def test_pods_of_other_namespaces_are_not_named(holders, ending):
    assert multi_attach_message("v", pod("p").namespace, holders).endswith(f"is already {ending}")
