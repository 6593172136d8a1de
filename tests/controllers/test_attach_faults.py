"""Attaching and detaching with caches that lag, nodes that die, and volumes that are not ours."""

import asyncio
import math
from contextlib import asynccontextmanager

import pytest

from claims import volume
from kcm_controllers.storage.attachdetach import AttachDetachController
from kcm_controllers.storage.attachdetach.decisions import multi_attach_message
from kcm_controllers.storage.attachdetach.names import attachment_name
from kcm_controllers.storage.in_tree import unsupported
from objects import pod
from pyinformer import Manager
from pyinformer.api.storage.v1 import VolumeAttachment
from pyinformer.testing import lose_reply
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
    async def running(**options):
        manager = Manager("test", namespace=namespace, shutdown_timeout=0.01)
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
    disk = await room.bound("disk", csi=None, awsElasticBlockStore={"volumeID": "vol-1"})
    translated = "kubernetes.io/csi/ebs.csi.aws.com^vol-1"
    spec = {
        "attacher": "ebs.csi.aws.com",
        "nodeName": node.name,
        "source": {"persistentVolumeName": disk.name},
    }
    manifest = {"metadata": {"name": attachment_name(translated, node.name)}, "spec": spec}
    await room.ns.client.create(VolumeAttachment.from_dict(manifest))
    theirs = {translated, "kubernetes.io/iscsi/target:0"}
    listed = [{"name": name, "devicePath": ""} for name in [*theirs, room.in_status("stale")]]
    await room.ns.patch(node, status={"volumesAttached": listed})
    async with running():
        await becomes(lambda: room.listed(node), theirs)
        why = unsupported("attaching a volume of type awsElasticBlockStore")
        await room.tells(await room.pod("p", node, "disk"), "Warning", "FailedAttachVolume", why)
        assert await room.attached() == {("disk", "n")}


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
    assert multi_attach_message(volume("v"), pod("p"), holders).endswith(f"is already {ending}")
