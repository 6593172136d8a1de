"""Cases that aim at the caches and the client, whichever controller uses them."""

import asyncio
import math
from typing import Any

from benchmarks.rough.case import Case, Scene, deployment_gets_its_pod, pod_template, unique_name
from pyinformer.api import owner_reference
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import ConfigMap, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from pyinformer.testing.faults.slow_webhook import slow_webhook

_POD_COMES = "until the pod comes, s"


async def _claim_template(scene: Scene, name: str, value: bytes, configs: int) -> None:
    config = b'{"opaque":{"driver":"example.com","parameters":{"a":%b}}}' % value
    spec = b'{"spec":{"devices":{"config":[%b]}}}' % b",".join([config] * configs)
    body = b'{"metadata":{"name":"%b"},"spec":%b}' % (name.encode(), spec)
    path = f"/apis/resource.k8s.io/v1/namespaces/{scene.namespace}/resourceclaimtemplates"
    await scene.client.request("POST", path, body=body)


async def _odd_templates(scene: Scene) -> None:
    prefix, deep = unique_name(), b"[" * 5000 + b"]" * 5000
    await _claim_template(scene, f"{prefix}-surrogate", rb'"\ud800"', 1)
    await scene.each(
        _claim_template(scene, f"{prefix}-{number}", deep, 32) for number in range(scene.sized(60))
    )


async def _pod_gets_its_claim(scene: Scene) -> None:
    name = unique_name()
    await scene.create(ResourceClaimTemplate, name, spec={"spec": {}})
    claims = [{"name": "device", "resourceClaimTemplateName": name}]
    await scene.create(Pod, name, **pod_template(name, resourceClaims=claims))

    async def has_claim() -> bool:
        found = await scene.client.list(ResourceClaim, namespace=scene.namespace)
        return any(claim.name.startswith(name) for claim in found)

    await scene.until(has_claim)


async def _large_config_maps(scene: Scene) -> None:
    prefix, data = unique_name(), {f"key-{number}": "x" * 90 for number in range(10_000)}
    await scene.each(
        scene.create(ConfigMap, f"{prefix}-{number}", data=data)
        for number in range(scene.sized(150))
    )


def _replica_set(name: str, replicas: int) -> dict[str, Any]:
    selector = {"matchLabels": {"app": name}}
    return {"replicas": replicas, "selector": selector, "template": pod_template(name)}


async def _pods(scene: Scene) -> list[Pod]:
    return await scene.client.list(Pod, namespace=scene.namespace)


async def _create_under_a_hanging_webhook(scene: Scene) -> None:
    webhook = slow_webhook(scene.client, ["CREATE"], ["pods"], math.inf, namespace=scene.namespace)
    await scene.stack.enter_async_context(webhook)
    async with scene.timed(_POD_COMES):
        # There are enough sets to occupy every worker.
        for name in "abcde":
            await scene.create(ReplicaSet, name, spec=_replica_set(name, 1))
        await scene.until(lambda: _pods(scene))


async def _large_replica_set(scene: Scene) -> None:
    owner = await scene.create(ReplicaSet, "web", spec=_replica_set("web", scene.sized(400)))
    template = pod_template("web")
    template["metadata"]["ownerReferences"] = [owner_reference(owner)]
    await scene.each(scene.create(Pod, f"web-{n}", **template) for n in range(scene.sized(400)))


async def _scale_down_under_a_slow_webhook(scene: Scene) -> None:
    webhook = slow_webhook(scene.client, ["DELETE"], ["pods"], 20, namespace=scene.namespace)
    await scene.stack.enter_async_context(webhook)
    change = {"spec": {"replicas": 0}}
    await scene.client.patch(ReplicaSet, "web", change, namespace=scene.namespace)


async def _endpoint_follows_its_pod(scene: Scene) -> None:
    name, client = unique_name(), scene.client
    spec = {"selector": {"app": name}, "ports": [{"port": 80}], "publishNotReadyAddresses": True}
    await scene.create(Service, name, spec=spec)
    await scene.create(Pod, name, **pod_template(name), status={"podIP": "10.0.0.1"})
    for ready in True, False:
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        await client.patch(
            Pod, name, {"status": status}, namespace=scene.namespace, subresource="status"
        )

        async def is_listed(ready: bool = ready) -> bool:
            selector = {"kubernetes.io/service-name": name}
            found = await client.list(EndpointSlice, namespace=scene.namespace, selector=selector)
            return [e.conditions.serving for each in found for e in each.endpoints] == [ready]

        await scene.until(is_listed)


async def _both_are_served(scene: Scene) -> None:
    await asyncio.gather(_endpoint_follows_its_pod(scene), deployment_gets_its_pod(scene))


CASES = [
    Case(
        "lone surrogate and deep nesting",
        prepare=_odd_templates,
        provoke=_odd_templates,
        bystander=_pod_gets_its_claim,
    ),
    Case("300 ConfigMaps of 1 MB", prepare=_large_config_maps, provoke=_large_config_maps),
    Case(
        "hanging CREATE webhook",
        provoke=_create_under_a_hanging_webhook,
        limits={_POD_COMES: 35},
        in_tests=False,
    ),
    Case(
        "slow DELETE webhook",
        prepare=_large_replica_set,
        provoke=_scale_down_under_a_slow_webhook,
        bystander=_both_are_served,
        seconds=25,
    ),
]
