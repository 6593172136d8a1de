"""Binding that is cut short, caches that lag, and volumes that need in-tree code."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from claims import volume, volume_claim
from kcm_controllers.storage.binder import ClaimBinder, VolumeReclaimer
from kcm_controllers.storage.binder.binding import bound_status
from kcm_controllers.storage.binder.matching import default_class, reserved_match
from kcm_controllers.storage.expander import ExpandController
from kcm_controllers.storage.in_tree import unsupported
from pyinformer import Manager
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.testing import hang, lose_reply
from sandbox import Sandbox, becomes, stays
from stale_caches import list_ahead
from storeroom import storeroom
from waiting import eventually


@pytest.fixture
async def room(client, namespace, plane):
    async with storeroom(Sandbox(client, namespace, plane, None)) as room:
        yield room


@pytest.fixture
def binder(namespace):
    @asynccontextmanager
    async def binder(client, *only):
        manager = Manager("test", namespace=namespace, shutdown_timeout=0.01)
        for controller in only or (ClaimBinder(), VolumeReclaimer(), ExpandController()):
            manager.add(controller)
        async with manager.running(client):
            await manager.wait_for_sync(30)
            yield

    return binder


async def available(room, *names):
    for name in names:
        await room.ns.patch(await room.volume(name), status={"phase": "Available"})


@pytest.mark.parametrize("lost", [False, True], ids=["killed", "reply lost"])
@pytest.mark.parametrize("cut", range(4))
async def test_a_binding_is_resumed_after_any_write(
    room, binder, client, proxy, proxied, cut, lost
):
    await available(room, "b")
    await room.claim("c")
    writes = []

    def is_the_one(request):
        writes.extend([request] if request.method == "PUT" else [])
        return len(writes) == cut + 1

    proxy.intercept(is_the_one, lose_reply if lost else hang)
    async with binder(proxied, ClaimBinder()):
        await eventually(lambda: len(writes) > cut)
        if lost:
            await becomes(room.claims, {"c": ("Bound", "b")})
    # This one would be chosen, had the binding not begun.
    await available(room, "a")
    gets, spare = ("b", "a") if cut or lost else ("a", "b")
    async with binder(client):
        await becomes(room.claims, {"c": ("Bound", gets)})
        await becomes(room.volumes, {gets: ("Bound", "c"), spare: ("Available", None)})


async def test_two_binders_with_stale_caches_bind_no_volume_twice(room, binder, proxy, proxied):
    await available(room, "a", "b", "c")
    async with binder(proxied), binder(proxied):
        proxy.pause_watches("persistentvolumes")
        await asyncio.gather(*(room.claim(name) for name in "vwxyz"))
        await eventually(lambda: sum(r.method == "PUT" for r in proxy.requests) > 12)
        proxy.resume_watches("persistentvolumes")

        async def paired():
            volumes, claims = await room.volumes(), await room.claims()
            named = [(name, volume) for name, (_, volume) in claims.items() if volume]
            assert len({volume for _, volume in named}) == len(named)
            assert [phase for phase, _ in claims.values()].count("Bound") == 3
            return set(named) == {(claim, name) for name, (_, claim) in volumes.items()}

        await eventually(paired)


async def test_a_cache_that_lacks_a_claim_releases_nothing(room, binder, proxy, proxied):
    former = await room.claim("again")
    async with binder(proxied, VolumeReclaimer()):
        proxy.pause_watches("persistentvolumeclaims")
        await room.destroy(former)
        for name in "new", "again":
            claim = await room.claim(name, volumeName=room.named(name))
            await room.volume(
                name, claimRef=room.reference(claim), persistentVolumeReclaimPolicy="Delete"
            )
        await room.volume("nowhere", claimRef={"name": "new", "uid": "1"})
        bound = {name: ("Bound", name) for name in ("new", "again")}
        await becomes(room.volumes, expected := {**bound, "nowhere": ("Pending", "new")})
        await stays(room.volumes, expected)


async def test_a_cache_that_lacks_a_volume_loses_no_claim(room, binder, proxy, proxied):
    async with binder(proxied, ClaimBinder()):
        proxy.pause_watches("persistentvolumes")
        made = await room.volume("v")
        marked = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        await room.claim("c", metadata=marked, volumeName=made.name)
        await becomes(room.claims, {"c": ("Bound", "v")})


async def test_what_needs_an_in_tree_plug_in_gets_a_warning_and_is_left(room, binder, client):
    await room.storage_class(provisioner="kubernetes.io/rbd", allowVolumeExpansion=True)
    local = {
        "csi": None,
        "hostPath": {"path": "/tmp/v"},
        "claimRef": {**room.reference("x"), "uid": "1"},
    }
    recycled = await room.volume("recycled", persistentVolumeReclaimPolicy="Recycle", **local)
    deleted = await room.volume("deleted", persistentVolumeReclaimPolicy="Delete", **local)
    disk = await room.volume("disk", csi=None, flexVolume={"driver": "example.com/flex"})
    grown = await room.claim("grown", volumeName=disk.name)
    new = await room.claim("new", "5Gi")
    async with binder(client):
        await becomes(room.claims, {"grown": ("Bound", "disk"), "new": ("Pending", "")})
        await room.ns.patch(grown, spec={"resources": {"requests": {"storage": "2Gi"}}})
        for obj, reason, action in [
            (recycled, "VolumeFailedRecycle", "recycling"),
            (deleted, "VolumeFailedDelete", "deleting this volume"),
            (new, "ProvisioningFailed", "provisioning by kubernetes.io/rbd"),
            (grown, "VolumeResizeFailed", "expanding a volume of type flexVolume"),
        ]:
            await room.tells(obj, "Warning", reason, unsupported(action))
    assert await room.ns.get(new) == new
    assert (
        (await room.volumes())["recycled"] == (await room.volumes())["deleted"] == ("Released", "x")
    )


def test_the_default_class_is_the_newest_and_then_the_first_by_name():
    def made(name, year, key="storageclass.kubernetes.io/is-default-class", value="true"):
        at = datetime(year, 1, 1, tzinfo=UTC)
        metadata = {"name": name, "creationTimestamp": at, "annotations": {key: value}}
        return StorageClass.from_dict({"metadata": metadata})

    beta = made("b", 2021, "storageclass.beta.kubernetes.io/is-default-class")
    assert (
        default_class([made("a", 2020), made("c", 2021), beta, made("d", 2022, value="")]) is beta
    )
    assert default_class([]) is None


def test_a_binding_that_has_begun_beats_a_mere_reservation():
    claim = volume_claim("c", metadata={"namespace": "n", "uid": "1"})
    a, b, c = (
        volume(name, claimRef={"namespace": "n", "name": "c", "uid": uid})
        for name, uid in [("a", "former"), ("b", None), ("c", "1")]
    )
    assert [reserved_match(claim, some) for some in ([a, b, c], [a, b], [a])] == [c, b, None]


@pytest.mark.parametrize(("before", "shown"), [("1Gi", "1Gi"), ("nonsense", "2Gi")])
def test_a_volume_in_mid_resize_shows_its_old_size(before, shown):
    marked = {"annotations": {"volume.alpha.kubernetes.io/pre-resize-capacity": before}}
    assert (
        str(bound_status(volume_claim("c"), volume("v", "2Gi", marked)).capacity["storage"])
        == shown
    )


async def test_a_claim_that_is_bound_elsewhere_only_in_the_cache_keeps_its_volume(
    room, binder, proxy, proxied
):
    provisioned = {"annotations": {"pv.kubernetes.io/provisioned-by": "example.com/csi"}}
    await room.bound("v", metadata=provisioned, persistentVolumeReclaimPolicy="Delete")
    list_ahead(proxy, "persistentvolumeclaims", {"v": {"spec": {"volumeName": "another"}}})
    async with binder(proxied, VolumeReclaimer()):
        await becomes(room.volumes, {"v": ("Bound", "v")})
