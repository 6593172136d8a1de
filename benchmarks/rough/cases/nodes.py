"""Outages of many nodes, and nodes and pods with thousands of taints and tolerations."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from benchmarks.rough.case import Case, Scene, pod_template, unique_name
from kcm.served_apis import in_version
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.api.resource.v1 import DeviceTaintRule, ResourceClaim, ResourceSlice
from pyinformer.client import AlreadyExists

_NOT_READY = "node.kubernetes.io/not-ready"
_NEW_NODE = "until a new node's not-ready taint goes, s"


def _ready() -> dict[str, Any]:
    return {
        "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": datetime.now(UTC)}]
    }


async def _add_node(scene: Scene, name: str, **spec: Any) -> None:
    node = {"metadata": {"name": name}, "spec": spec, "status": _ready()}
    await scene.client.create(Node.from_dict(node))


async def _new_node_loses_its_taint(scene: Scene) -> None:
    name = unique_name()
    await _add_node(scene, name)

    async def is_schedulable() -> bool:
        node = await scene.client.get(Node, name)
        return all(taint.key != _NOT_READY for taint in node.spec.taints)

    await scene.until(is_schedulable)
    await scene.client.delete(Node, name)


async def _nodes_with_pods(scene: Scene) -> None:
    names = [f"{scene.namespace}-{number}" for number in range(scene.sized(40))]
    await scene.each(_add_node(scene, name) for name in names)
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    await scene.each(
        scene.create(Pod, f"{name}-{number}", **pod_template("web", nodeName=name), status=ready)
        for name in names
        for number in range(25)
    )


async def _join_during_the_outage(scene: Scene) -> None:
    async def outage_is_noticed() -> bool:
        nodes = await scene.client.list(Node)
        ours = (node for node in nodes if node.name.startswith(f"{scene.namespace}-"))
        return any(each.status == "Unknown" for node in ours for each in node.status.conditions)

    await scene.until(outage_is_noticed)
    async with scene.timed(_NEW_NODE):
        await _new_node_loses_its_taint(scene)


async def _taints_and_tolerations(scene: Scene) -> None:
    keys = [f"k{number}" for number in range(scene.sized(10_000))]
    await _add_node(
        scene, scene.namespace, taints=[{"key": k, "effect": "NoExecute"} for k in keys]
    )
    tolerations = [{"key": key, "operator": "Exists"} for key in reversed(keys)]
    pod = pod_template("web", nodeName=scene.namespace, tolerations=tolerations)
    for number in range(scene.sized(10)):
        await scene.create(Pod, f"p{number}", **pod)


async def _pod_is_evicted(scene: Scene) -> None:
    name = unique_name()
    await _add_node(scene, name, taints=[{"key": "leave", "effect": "NoExecute"}])
    await scene.create(Pod, name, **pod_template("web", nodeName=name))

    async def is_terminating() -> object:
        pod = await scene.client.get(Pod, name, namespace=scene.namespace)
        return pod.metadata.deletion_timestamp

    await scene.until(is_terminating)


_DEVICE_TAINTS = "--feature-gates=DRADeviceTaints=true"
_DEVICE_RULE = in_version(DeviceTaintRule, "v1alpha3")


async def _use_devices(
    scene: Scene, name: str, pods: int, devices: int, tolerations: list[dict[str, Any]]
) -> None:
    """Makes pods that share a claim on the first devices of a pool named after the namespace."""
    exactly = {"deviceClassName": "any", "count": devices}
    spec = pod_template(
        "x", nodeName="none", resourceClaims=[{"name": "c", "resourceClaimName": name}]
    )["spec"]
    users = [
        await scene.create(Pod, f"{name}-{i}", spec={**spec, "terminationGracePeriodSeconds": 0})
        for i in range(pods)
    ]
    device = {"request": "r", "driver": "example.com", "pool": scene.namespace}
    results = [{**device, "device": f"d{i}", "tolerations": tolerations} for i in range(devices)]
    status = {
        "allocation": {"devices": {"results": results}},
        "reservedFor": [{"resource": "pods", "name": p.name, "uid": p.uid} for p in users],
    }
    requests = {"devices": {"requests": [{"name": "r", "exactly": exactly}]}}
    await scene.create(ResourceClaim, name, spec=requests, status=status)


async def _publish_tainted_devices(scene: Scene) -> None:
    taints = [{"key": f"k{i}", "effect": "NoExecute"} for i in range(4)]
    spec = {
        "driver": "example.com",
        "allNodes": True,
        "pool": {"name": scene.namespace, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"d{i}", "taints": taints} for i in range(32)],
    }
    with suppress(AlreadyExists):
        await scene.create(ResourceSlice, scene.namespace, spec=spec)


async def _tolerant_device_users(scene: Scene) -> None:
    """Each claim has the most devices and tolerations that the server takes."""
    await _publish_tainted_devices(scene)
    tolerations = [
        {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600 + i}
        for i in range(16)
    ]
    claims = range(scene.sized(20))
    await scene.each(_use_devices(scene, f"c{i}", 100, 32, tolerations) for i in claims)


async def _taint_by_rules(scene: Scene) -> None:
    for index in range(5):
        taint = {"key": f"rule{index}", "effect": "NoExecute"}
        spec = {"deviceSelector": {"pool": scene.namespace}, "taint": taint}
        await scene.create(_DEVICE_RULE, f"{scene.namespace}-{index}", spec=spec)


async def _device_user_is_evicted(scene: Scene) -> None:
    await _publish_tainted_devices(scene)
    await _use_devices(scene, unique_name(), 1, 1, [])

    async def is_gone() -> bool:
        return not await scene.client.list(Pod, namespace=scene.namespace)

    await scene.until(is_gone)


CASES = [
    Case(
        "a node joins while 40 are silent",
        prepare=_nodes_with_pods,
        provoke=_join_during_the_outage,
        bystander=_new_node_loses_its_taint,
        seconds=20,
        limits={_NEW_NODE: 10},
        flags=["--node-monitor-grace-period=5s", "--node-monitor-period=1s"],
    ),
    Case(
        "10,000 taints and tolerations", prepare=_taints_and_tolerations, bystander=_pod_is_evicted
    ),
    Case(
        "2,000 pods that each tolerate 288 device taints",
        prepare=_tolerant_device_users,
        provoke=_taint_by_rules,
        bystander=_device_user_is_evicted,
        flags=[_DEVICE_TAINTS],
        server_flags=[_DEVICE_TAINTS, "--runtime-config=resource.k8s.io/v1alpha3=true"],
    ),
]
