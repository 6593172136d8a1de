"""The test plays the garbage collector, while the watch of pods is behind."""

import pytest

from claims import DEVICES, device_claim, idle_pod
from kcm_controllers.storage.resourceclaim import ClaimReleaseController, PodClaimsController
from owning import asks
from pyinformer import Manager
from pyinformer.api import with_owner
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from sandbox import Sandbox, becomes, stays
from waiting import eventually


@pytest.mark.parametrize("policy", ["Orphan", "Foreground"])
async def test_a_deleted_pod_gets_no_new_claim(client, plane, proxy, proxied, namespace, policy):
    ns, manager = Sandbox(client, namespace, plane, None), Manager("kcm", namespace=namespace)
    manager.add(PodClaimsController())
    template = {"metadata": {"name": "gpu"}, "spec": {"spec": DEVICES}}
    await ns.create(ResourceClaimTemplate.from_dict(template))
    entries = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    pod = await ns.create(idle_pod("user", placed=False, resourceClaims=entries))
    async with manager.running(proxied):

        async def has_seen_its_status():
            return len(await manager.explain("pods", "user", namespace=namespace)) > 1

        await eventually(has_seen_its_status)
        (claim,) = await ns.list(ResourceClaim)
        proxy.pause_watches("pods")
        await ns.delete(pod, propagation=policy)
        if policy == "Orphan":
            await ns.patch(claim, metadata={"ownerReferences": None})
        else:
            await ns.delete(claim)
        await eventually(lambda: any(map(asks("GET", "/pods/user"), proxy.requests)))
    # The manager has let that reconcile finish.
    assert [each.uid for each in await ns.list(ResourceClaim)] == [claim.uid] * (policy == "Orphan")


async def test_a_claim_outlives_a_pod_that_orphans_it(client, plane, namespace):
    ns, manager = Sandbox(client, namespace, plane, None), Manager("kcm", namespace=namespace)
    manager.add(ClaimReleaseController())
    entries = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    for name, policy in ("kept", "Orphan"), ("dropped", "Foreground"):
        pod = await ns.create(idle_pod(name, placed=False, resourceClaims=entries))
        await ns.create(with_owner(device_claim(name), pod))
        await ns.delete(pod, propagation=policy)

    async def names():
        return [each.name for each in await ns.list(ResourceClaim)]

    async with manager.running(client):
        await becomes(names, ["kept"])
        await stays(names, ["kept"])
