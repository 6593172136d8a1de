"""Claims, with caches that lag and replies that are lost."""

import pytest

from claims import (
    ALLOCATION,
    DEVICES,
    SCHEDULERS,
    consumer,
    device_claim,
    idle_pod,
    mounting,
    volume_claim,
)
from kcm_controllers.storage.pvc_protection import ClaimProtectionController
from kcm_controllers.storage.resourceclaim import ClaimReleaseController, PodClaimsController
from kcm_controllers.storage.resourceclaim.controllers import generate_name_for
from pyinformer import Manager
from pyinformer.api.core.v1 import PersistentVolumeClaim
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from pyinformer.testing import lose_reply, refuse
from sandbox import Sandbox, becomes, stays
from stale_caches import list_ahead
from waiting import eventually


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, None)


@pytest.fixture
async def start(proxied, namespace):
    manager = Manager("test", namespace=namespace)
    running = manager.running(proxied)

    async def start(controller):
        manager.add(controller)
        await running.__aenter__()
        await manager.wait_for_sync(30)

    yield start
    await running.__aexit__(None, None, None)


async def is_spared(ns, proxy, obj, plural):
    """It stays as it is, after the controller has asked the server about `plural`."""
    before = await ns.get(obj)
    await eventually(lambda: any(plural in request.path for request in proxy.requests))
    await stays(lambda: ns.get(obj), before)


async def test_a_pod_that_the_cache_lacks_still_holds_its_volume_claim(ns, proxy, start):
    claim = await ns.create(volume_claim("c"))
    await start(ClaimProtectionController())
    proxy.pause_watches("pods")
    await ns.create(idle_pod("p", volumes=mounting("c")))
    proxy.requests.clear()
    await ns.delete(claim)
    await is_spared(ns, proxy, claim, "/pods")


async def test_one_list_of_pods_decides_for_a_batch_of_claims(ns, proxy, start):
    claims = [await ns.create(volume_claim(f"c{number}")) for number in range(30)]
    await start(ClaimProtectionController())
    proxy.pause_watches("pods")
    proxy.pause_watches("persistentvolumeclaims")
    await ns.create(idle_pod("p", volumes=mounting("c7")))
    for claim in claims:
        await ns.delete(claim)
    proxy.requests.clear()
    proxy.resume_watches("persistentvolumeclaims")

    async def left():
        return {claim.name for claim in await ns.list(PersistentVolumeClaim)}

    await becomes(left, {"c7"})
    # The first list may begin before the cache has heard of every deletion.
    assert 1 <= sum(request.path.endswith("/pods") for request in proxy.requests) <= 5

    # An earlier list says nothing of a claim that was deleted after it.
    later = await ns.create(volume_claim("later"))
    await ns.create(idle_pod("q", volumes=mounting("later")))
    proxy.requests.clear()
    await ns.delete(later)
    await is_spared(ns, proxy, later, "/pods")


async def test_a_pod_that_the_cache_lacks_keeps_its_device(ns, proxy, start):
    claim = await ns.create(device_claim("c", SCHEDULERS))
    await start(ClaimReleaseController())
    proxy.pause_watches("pods")
    user = await ns.create(idle_pod("p"))
    await ns.patch(claim, status={"allocation": ALLOCATION, "reservedFor": [consumer(user)]})
    await is_spared(ns, proxy, claim, "/pods/p")


async def test_a_pod_that_has_ended_only_in_the_cache_keeps_its_device(ns, proxy, start):
    claim, user = await ns.create(device_claim("c", SCHEDULERS)), await ns.create(idle_pod("p"))
    await ns.patch(claim, status={"allocation": ALLOCATION, "reservedFor": [consumer(user)]})
    list_ahead(proxy, "pods", {"p": {"status": {"phase": "Succeeded"}}})
    await start(ClaimReleaseController())
    await is_spared(ns, proxy, claim, "/pods/p")


async def test_a_consumer_that_is_no_pod_keeps_the_device(ns, start):
    claim = await ns.create(device_claim("c", SCHEDULERS))
    other = {"apiGroup": "example.com", "resource": "pods", "name": "t", "uid": "1"}
    gone = {"resource": "pods", "name": "gone", "uid": "2"}
    await ns.patch(claim, status={"allocation": ALLOCATION, "reservedFor": [other, gone]})
    await start(ClaimReleaseController())

    async def status():
        return (await ns.get(claim)).status.to_dict()

    await becomes(status, {"allocation": ALLOCATION, "reservedFor": [other]})


async def test_a_pod_gets_one_claim_whatever_is_lost_on_the_way(ns, proxy, start):
    template = {"metadata": {"name": "t"}, "spec": {"spec": DEVICES}}
    await ns.create(ResourceClaimTemplate.from_dict(template))
    proxy.intercept(lambda r: r.method == "POST" and r.path.endswith("claims"), lose_reply)
    proxy.intercept(lambda r: r.method == "PATCH", refuse(500))
    await start(PodClaimsController())
    entries = [{"name": "gpu", "resourceClaimTemplateName": "t"}]
    user = await ns.create(idle_pod("p", resourceClaims=entries))

    async def named():
        return (await ns.get(user)).status.resource_claim_statuses

    (status,) = await eventually(named)
    assert [claim.name for claim in await ns.list(ResourceClaim)] == [status.resource_claim_name]


@pytest.mark.parametrize(
    ("pod", "entry", "stem"),
    [
        ("a", "b", "a-b-"),
        ("a" * 54, "b", "a" * 54 + "-b-"),
        ("a" * 100, "b" * 12, "a" * 50 + "-" + "b" * 6),
        ("a" * 49 + "." + "a" * 50, "b" * 12, "a" * 49 + "-" + "b" * 6),
    ],
)
def test_a_generated_name_stays_valid(pod, entry, stem):
    assert generate_name_for(pod, entry) == stem
