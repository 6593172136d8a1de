"""What every namespace is given, evictions from tainted nodes, and volumes."""

import asyncio
from contextlib import asynccontextmanager

from node_driver import Fleet, toleration
from objects import config_map
from pyinformer.api.core.v1 import Node
from sandbox import becomes
from storeroom import Storeroom
from tests.parity.conformance import steps
from tests.parity.conformance.steps import FROM_TEST, update
from waiting import eventually

TAINT = "kubernetes.io/e2e-evict-taint-key"
# This keeps the scheduler and DaemonSets away from a node that no kubelet serves.
RESERVED = {"key": "example.com/reserved", "effect": "NoSchedule"}


async def the_root_ca_is_made_again_and_repaired(ns):
    async def published():
        return [each.data for each in await ns.list(type(root_ca))]

    root_ca = config_map("kube-root-ca.crt")
    expected = [{"ca.crt": ns.client.ca_file.read_text()}]
    assert await published() == expected
    await ns.delete(root_ca, grace_period_seconds=0)
    await becomes(published, expected)
    for data in None, {"ca.crt": ""}:
        await update(ns, root_ca, {"data": data})
        await becomes(published, expected)


async def a_pod_gets_the_default_account_s_token_and_the_root_ca(ns):
    pod = await steps.started_pod(ns, steps.pod("pod-service-account"))
    assert pod.spec.service_account_name == "default"
    token, root_ca, _ = pod.spec.volumes[0].projected.sources
    assert token.service_account_token.path == "token"
    assert "ca.crt" in (await ns.get(config_map(root_ca.config_map.name))).data


@asynccontextmanager
async def _tainted_node(fleet, name, **seconds_by_pod):
    """Adds a node with pods that tolerate the taint for so long, and then taints it."""
    await fleet.add(name, ready="True", taints=[RESERVED])
    for pod, seconds in seconds_by_pod.items():
        await fleet.place(pod.replace("_", "-"), name, toleration(TAINT, seconds))
    evicting = {"key": TAINT, "value": "evictTaintVal", "effect": "NoExecute"}
    await fleet.edit(name, spec={"taints": [RESERVED, evicting]})
    yield
    await fleet.client.delete(Node, name)


async def _is_evicted(fleet, pod):
    await eventually(lambda: fleet.is_evicted(pod), timeout=60)


@steps.mostly_waits
async def pods_are_evicted_as_their_tolerations_run_out(ns):
    fleet, clock = Fleet(ns.client, ns.name), asyncio.get_running_loop().time
    before = clock()
    async with _tainted_node(fleet, ns.name, taint_eviction_b1=5, taint_eviction_b2=25):
        for pod, seconds in ("taint-eviction-b1", 5), ("taint-eviction-b2", 25):
            await _is_evicted(fleet, pod)
            assert clock() - before >= seconds


@steps.mostly_waits
async def removing_the_taint_cancels_the_eviction(ns):
    fleet = Fleet(ns.client, ns.name)
    async with _tainted_node(fleet, ns.name, taint_eviction_4=10, at_once=0):
        await _is_evicted(fleet, "at-once")
        await fleet.edit(ns.name, spec={"taints": [RESERVED]})
        async with _tainted_node(fleet, f"{ns.name}-later", marker=10):
            await _is_evicted(fleet, "marker")
        assert not await fleet.is_evicted("taint-eviction-4")


async def _bound_pair(ns, name, handle):
    async def phases():
        return [(await ns.get(each)).status.phase for each in (volume, claim)]

    room, csi = Storeroom(ns), {"driver": "e2e-driver", "volumeHandle": handle}
    volume = await room.volume(name, "2Gi", {"labels": {"e2e-pv-pool": ns.name}}, csi=csi)
    claim = await room.claim(name, "2Gi")
    await becomes(phases, ["Bound", "Bound"])
    return volume, claim


@steps.mostly_waits
async def a_volume_s_and_a_claim_s_lifecycle(ns):
    volume, claim = await _bound_pair(ns, "first", "e2e-conformance")
    for each in claim, volume:
        await steps.strategic_patch(ns, each, {"metadata": {"labels": {each.name: "patched"}}})
        await ns.delete(each)
        await steps.is_gone(ns, each)
    volume, claim = await _bound_pair(ns, "second", "e2e-conformance")
    for each in claim, volume:
        await update(ns, each, {"metadata": {"labels": {each.name: "updated"}}})
        scope = {"namespace": ns.name} if each is claim else {}
        await ns.client.delete_collection(type(each), selector={each.name: "updated"}, **scope)
        await steps.is_gone(ns, each)


@steps.mostly_waits
async def a_volume_s_and_a_claim_s_status_can_be_written(ns):
    volume, claim = await _bound_pair(ns, "status", "e2e-status-conformance")
    patched = {**FROM_TEST, "type": "StatusPatched", "reason": "E2E patchedStatus"}
    updated = {**FROM_TEST, "type": "StatusUpdated", "reason": "E2E updateStatus"}
    await ns.patch(claim, status={"conditions": [patched]})
    await ns.patch(volume, status={"message": "StatusPatched", "reason": "E2E patchStatus"})
    await update(ns, claim, {"status": {"conditions": [patched, updated]}}, "status")
    status = {"message": "StatusUpdated", "reason": "E2E updateStatus"}
    await update(ns, volume, {"status": status}, "status")
    await _bound_pair(ns, "marker", "marker")
    assert list(await ns.conditions(claim)) == ["StatusPatched", "StatusUpdated"]
    assert (await ns.get(volume)).status.message == "StatusUpdated"
