"""DaemonSets and StatefulSets with nodes that reject pods, caches that lag and odd revisions."""

import asyncio
import json

import pytest

from kcm_controllers.workloads.daemonset import DaemonSetController
from kcm_controllers.workloads.history.revisions import patch_of
from kcm_controllers.workloads.statefulset import StatefulSetController
from pyinformer import Manager
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, StatefulSet
from pyinformer.api.core.v1 import Node, PersistentVolumeClaim
from pyinformer.testing import SimulatedNodes, refuse
from sandbox import Sandbox, becomes, stays
from sets import daemon_set, images, retention, rolls_out, set_image, stateful_set
from waiting import consistently, eventually
from workloads import bare_pod, controlled_by


@pytest.fixture
async def ns(plane, client, proxied, namespace):
    """Both controllers, behind the proxy, and one node."""
    manager = Manager("kcm")
    manager.add(DaemonSetController())
    manager.add(StatefulSetController())
    async with SimulatedNodes(client, 1, prefix=namespace) as nodes, manager.running(proxied):
        await manager.wait_for_sync(60)
        yield Sandbox(client, namespace, plane, nodes.behave)
    for kind in DaemonSet, StatefulSet:
        await client.delete_collection(kind, namespace=namespace)
    await client.delete(Node, nodes.names[0])


def bound(ns, manifest):
    return manifest.merge({"spec": {"template": {"spec": {"nodeName": f"{ns.name}-1"}}}})


def creations(proxy, plural):
    return [r for r in proxy.requests if r.method == "POST" and r.path.endswith(f"/{plural}")]


async def test_a_node_that_rejects_every_daemon_pod_slows_creation_down(ns, proxy):
    ns.behave(fail_after=0)
    owner = await ns.create(bound(ns, daemon_set()))
    await eventually(lambda: len(creations(proxy, "pods")) >= 4)
    ns.behave()
    first, _, _, fourth, *_ = creations(proxy, "pods")
    assert fourth.at - first.at > 2.9  # Waits of one and two seconds came before the last two.
    await rolls_out(ns, owner, 1)


@pytest.mark.parametrize("lagging", ["pods", "controllerrevisions", "persistentvolumeclaims"])
async def test_a_lagging_cache_causes_no_duplicate(ns, proxy, lagging):
    proxy.pause_watches(lagging)
    manifests = daemon_set("a"), stateful_set(1, "b", claims=["data"])
    owners = [await ns.create(bound(ns, each)) for each in manifests]
    expected = {"pods": 2, "controllerrevisions": 2, "persistentvolumeclaims": 1}

    def sent_once():
        return {plural: len(creations(proxy, plural)) for plural in expected} == expected

    await eventually(sent_once)
    for owner in owners:
        await ns.patch(owner, spec={"revisionHistoryLimit": 3})
    await consistently(sent_once)
    proxy.resume_watches(lagging)
    await asyncio.gather(*(rolls_out(ns, owner, 1) for owner in owners))
    assert sent_once()


async def test_a_scale_down_that_was_taken_back_costs_no_data(ns, proxy):
    manifest = stateful_set(2, claims=["data"], **retention("Retain", "Delete"))
    owner = await ns.create(bound(ns, manifest))
    await rolls_out(ns, owner, 2)
    before = await ns.list(PersistentVolumeClaim)

    async def taken_back_meanwhile(proxy, request):
        await ns.scale(owner, 2)
        return await proxy.forward(request)

    def is_first_look(request):
        return not request.is_watch and (request.method == "GET" or "claims/" in request.path)

    proxy.intercept(lambda r: ns.name in r.path and is_first_look(r), taken_back_meanwhile)
    await ns.scale(owner, 1)

    async def wanted():
        return (await ns.get(owner)).spec.replicas

    await becomes(wanted, 2)
    await rolls_out(ns, owner, 2)
    assert await ns.list(PersistentVolumeClaim) == before


async def test_a_policy_that_was_taken_back_gives_no_claim_an_owner(ns, proxy):
    owner = await ns.create(bound(ns, stateful_set(1, claims=["data"])))
    await rolls_out(ns, owner, 1)
    before, taken_back = await ns.list(PersistentVolumeClaim), asyncio.Event()

    async def taken_back_meanwhile(proxy, request):
        await ns.patch(owner, spec=retention("Retain", "Retain"))
        taken_back.set()
        return await proxy.forward(request)

    def is_first_look(request):
        return request.path.endswith(("/statefulsets/web", "/data-web-0"))

    proxy.intercept(is_first_look, taken_back_meanwhile)
    await ns.patch(owner, spec=retention("Delete", "Retain"))
    await eventually(taken_back.is_set)
    await rolls_out(ns, owner, 1)
    assert await ns.list(PersistentVolumeClaim) == before


async def test_a_pod_stays_until_its_claim_has_been_handed_over(ns, proxy):
    manifest = stateful_set(1, claims=["data"], **retention("Delete", "Delete"))
    owner = await ns.create(bound(ns, manifest))
    await rolls_out(ns, owner, 1)
    pod = await ns.get(bare_pod("web-0"))

    def is_hand_over(request):
        return request.method == "PUT" and "persistentvolumeclaims" in request.path

    allow = proxy.intercept(is_hand_over, refuse(403, "Forbidden"), times=None)
    await ns.scale(owner, 0)
    await eventually(lambda: any(map(is_hand_over, proxy.requests)))
    await stays(lambda: ns.pod_names(owner), {"web-0"})
    allow()
    await rolls_out(ns, owner, 0)
    (claim,) = await ns.list(PersistentVolumeClaim)
    assert await ns.owners(claim) == controlled_by(pod)


async def test_a_revision_in_another_spelling_can_be_returned_to(ns):
    """Its bytes cannot be sent again, so the server refuses to renumber it."""
    owner = await ns.create(bound(ns, stateful_set(1)))
    await rolls_out(ns, owner, 1)
    patch = patch_of(owner)
    patch["spec"]["template"]["spec"]["containers"][0]["image"] = "app:0"
    metadata = {
        "name": "web-spaced",
        "namespace": ns.name,
        "labels": {"app": "web"},
        "ownerReferences": controlled_by(owner),
    }
    spaced = ControllerRevision.from_json(json.dumps({"metadata": metadata, "data": patch}))
    await ns.client.create(spaced)

    await set_image(ns, owner, "app:0")
    await rolls_out(ns, owner, 1)
    assert await images(ns, owner) == ["app:0"]


async def test_a_refused_change_of_a_claim_s_owner_holds_up_no_pod(ns, proxy):
    manifest = stateful_set(2, claims=["data"], **retention("Delete", "Retain"))
    owner = await ns.create(bound(ns, manifest))
    await rolls_out(ns, owner, 2)

    def is_second_claim(request):
        return request.method == "PUT" and request.path.endswith("/data-web-1")

    allow = proxy.intercept(is_second_claim, refuse(403, "Forbidden"), times=None)
    await ns.patch(owner, spec=retention("Retain", "Retain"))
    await eventually(lambda: any(map(is_second_claim, proxy.requests)))
    await ns.delete(bare_pod("web-0"), grace_period_seconds=0)
    await becomes(lambda: ns.pod_names(owner), {"web-0", "web-1"})
    allow()
    await becomes(lambda: ns.owners(PersistentVolumeClaim(metadata={"name": "data-web-1"})), [])


async def test_a_daemon_follows_its_node_s_labels(ns):
    manifest = daemon_set(template={"spec": {"nodeSelector": {"wanted": "yes"}}})
    owner = await ns.create(bound(ns, manifest))
    await rolls_out(ns, owner, 0)
    for value, count in ("yes", 1), ("no", 0):
        await ns.client.patch(Node, f"{ns.name}-1", {"metadata": {"labels": {"wanted": value}}})
        await rolls_out(ns, owner, count)


async def test_a_refused_adoption_does_not_hold_up_the_others(ns, proxy):
    for name in "web-0", "web-1":
        await ns.create(bare_pod(name))
    patched = []

    def patches_the_first_pod(request):
        if request.method != "PATCH" or "/pods/" not in request.path:
            return False
        patched.append(request.path)
        return request.path == patched[0]

    proxy.intercept(patches_the_first_pod, refuse(403, "Forbidden"), times=None)
    owner = await ns.create(stateful_set(2, updateStrategy={"type": "OnDelete"}))
    adopted = await eventually(lambda: ns.pod_names(owner))
    assert adopted == {"web-0", "web-1"} - {patched[0].rpartition("/")[2]}
