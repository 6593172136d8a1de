"""Cases that aim at the controllers of budgets, quotas and autoscalers."""

import asyncio
from functools import partial
from time import monotonic
from typing import Any

from benchmarks.rough.case import Case, Scene, pod_template, unique_name
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler
from pyinformer.api.core.v1 import Pod, ResourceQuota
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.api.resource.v1 import DeviceClass, ResourceClaim
from pyinformer.client import Forbidden, retry_on_conflict
from pyinformer.testing import MetricsServer

_ALL_SYNCED = "until every autoscaler has synced, s"
_REFUSED = "seconds' worth of creates that the quota refused"
_CREATES_PER_SECOND = 5
_HEADROOM = 20
_JOBS = {"metric": {"name": "jobs"}, "target": {"type": "AverageValue", "averageValue": "1"}}
_BY_JOBS = {"type": "External", "external": _JOBS}
_REQUESTS = {"requests": {"cpu": "10m", "memory": "1Mi"}}


async def _autoscaled(scene: Scene, name: str, **spec: Any) -> None:
    """Its ReplicaSet has the size that its metric asks for."""
    selector = {"matchLabels": {"app": name}}
    await scene.create(
        ReplicaSet, name, spec={"selector": selector, "template": pod_template(name)}
    )
    target = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name}
    spec = {"scaleTargetRef": target, "maxReplicas": 5, "metrics": [_BY_JOBS], **spec}
    await scene.create(HorizontalPodAutoscaler, name, spec=spec)


async def _autoscaler_syncs(scene: Scene) -> None:
    async def has_synced() -> object:
        found = await scene.client.get(HorizontalPodAutoscaler, name, namespace=scene.namespace)
        return found.status.conditions

    await _autoscaled(scene, name := unique_name())
    await scene.until(has_synced)


async def _many_autoscalers(scene: Scene) -> None:
    metrics = await scene.stack.enter_async_context(MetricsServer(scene.client))
    metrics.set_external(scene.namespace, "jobs", 1)
    await scene.each(_autoscaled(scene, f"web-{n}") for n in range(scene.sized(1000)))


async def _all_autoscalers_sync(scene: Scene) -> None:
    async def have_synced() -> bool:
        await asyncio.sleep(1)
        found = await scene.client.list(HorizontalPodAutoscaler, namespace=scene.namespace)
        return all(each.status.conditions for each in found)

    async with scene.timed(_ALL_SYNCED):
        await scene.until(have_synced)


async def _pod(scene: Scene, name: str, containers: int = 1, **spec: Any) -> None:
    listed = [
        {"name": f"c{n}", "image": "app:1", "resources": _REQUESTS} for n in range(containers)
    ]
    await scene.create(Pod, name, **pod_template("web", containers=listed, **spec))


async def _has_usage(scene: Scene, name: str) -> object:
    return (await scene.client.get(ResourceQuota, name, namespace=scene.namespace)).status.used


async def _quota_is_counted(scene: Scene) -> None:
    await scene.create(ResourceQuota, name := unique_name(), spec={"hard": {"services": "1"}})
    await scene.until(lambda: _has_usage(scene, name))


async def _pods_under_a_quota(scene: Scene) -> None:
    count = scene.sized(3000)
    await scene.each(_pod(scene, f"web-{n}") for n in range(count))
    hard = {"pods": str(count + _HEADROOM), "requests.cpu": "1k", "requests.memory": "1Ti"}
    await scene.create(ResourceQuota, "pods", spec={"hard": hard})


async def _churn(scene: Scene) -> None:
    """The number of pods stays the same, so a refusal means that the usage was not lowered."""
    await scene.until(lambda: _has_usage(scene, "pods"))
    began, refused = monotonic(), 0
    for n in range(max(scene.sized(150), 2 * _HEADROOM)):
        await asyncio.sleep(began + n / _CREATES_PER_SECOND - monotonic())
        await scene.client.delete(Pod, f"web-{n}", namespace=scene.namespace)
        try:
            # Admission gives up with a 409 if the manager writes the quota during its few tries.
            await retry_on_conflict(partial(_pod, scene, f"new-{n}"))
        except Forbidden:
            refused += 1
    scene.timings[_REFUSED] = refused / _CREATES_PER_SECOND


async def _budget_has_a_status(scene: Scene) -> None:
    async def has_status() -> object:
        found = await scene.client.get(PodDisruptionBudget, name, namespace=scene.namespace)
        return found.status.conditions

    await scene.create(PodDisruptionBudget, name := unique_name(), spec={"minAvailable": 1})
    await scene.until(has_status)


async def _all_three_are_served(scene: Scene) -> None:
    steps = _budget_has_a_status, _quota_is_counted, _autoscaler_syncs
    await scene.each(step(scene) for step in steps)


async def _large_policies(scene: Scene) -> None:
    count = scene.sized(10_000)
    sidecars = [
        {"name": f"i{n}", "image": "app:1", "resources": _REQUESTS}
        | ({"restartPolicy": "Always"} if n % 2 else {})
        for n in range(count // 4)
    ]
    await scene.each(_pod(scene, f"web-{n}") for n in range(scene.sized(200)))
    for n in range(scene.sized(5)):
        await _pod(scene, f"large-{n}", count // 4, initContainers=sidecars)

    terms = [{"key": f"k{n}", "operator": "NotIn", "values": ["x"]} for n in range(count)]
    selectors: list[object] = [{}] * scene.sized(100)
    selectors += [{"matchExpressions": terms}] * scene.sized(3)
    await scene.each(
        scene.create(PodDisruptionBudget, f"b{n}", spec={"maxUnavailable": 1, "selector": each})
        for n, each in enumerate(selectors)
    )

    hard = {f"requests.example.com/r{n}": "1" for n in range(count)}
    hard |= {f"count/kind{n}.example.com": "1" for n in range(count)}
    scopes = [
        {"scopeName": "PriorityClass", "operator": "NotIn", "values": [f"c{n}"]}
        for n in range(count)
    ]
    scoped = {"hard": {"pods": "1k"}, "scopeSelector": {"matchExpressions": scopes}}
    for n in range(scene.sized(2)):
        await scene.create(ResourceQuota, f"limits-{n}", spec={"hard": hard})
        await scene.create(ResourceQuota, f"scopes-{n}", spec=scoped)

    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}
    policies = [{"type": "Pods", "value": n + 1, "periodSeconds": 60} for n in range(count)]
    specs: dict[str, dict[str, object]] = {
        "resource": {"metrics": [{"type": "Resource", "resource": cpu}] * (count // 2)},
        "external": {"metrics": [_BY_JOBS] * (count // 4)},
        "policies": {"behavior": {"scaleUp": {"policies": policies}}},
    }
    # Four of these need thousands of requests from the Go binary, which has five workers.
    for n in range(scene.sized(2)):
        for name, spec in specs.items():
            await _autoscaled(scene, f"{name}-{n}", **spec)


async def _delete_pods(scene: Scene) -> None:
    for n in range(10):
        await scene.client.delete(Pod, f"web-{n}", namespace=scene.namespace)
        await asyncio.sleep(0.5)


async def _claims_on_extended_resources(scene: Scene) -> None:
    await scene.create(DeviceClass, "gpus", spec={"extendedResourceName": "example.com/gpu"})
    requests = [{"name": f"r{i}", "exactly": {"deviceClassName": "gpus"}} for i in range(32)]
    spec, names = {"devices": {"requests": requests}}, range(scene.sized(2000))
    await scene.each(scene.create(ResourceClaim, f"c{index}", spec=spec) for index in names)
    await scene.create(ResourceQuota, "gpus", spec={"hard": {"requests.example.com/gpu": "1M"}})


async def _delete_device_claims(scene: Scene) -> None:
    for index in range(scene.sized(200)):
        await scene.client.delete(ResourceClaim, f"c{index}", namespace=scene.namespace)


CASES = [
    Case(
        "1,000 autoscalers",
        prepare=_many_autoscalers,
        provoke=_all_autoscalers_sync,
        bystander=_autoscaler_syncs,
        limits={_ALL_SYNCED: 65},
        in_tests=False,
    ),
    Case(
        "3,000 pods that come and go under a quota",
        prepare=_pods_under_a_quota,
        provoke=_churn,
        bystander=_quota_is_counted,
        limits={_REFUSED: 0},
    ),
    Case(
        "budgets, quotas and autoscalers with thousands of terms",
        prepare=_large_policies,
        provoke=_delete_pods,
        bystander=_all_three_are_served,
        seconds=20,
    ),
    Case(
        "a quota on an extended resource, and 2,000 claims of 32 devices",
        prepare=_claims_on_extended_resources,
        provoke=_delete_device_claims,
        kcm_flags=["--emulated-version=1.37"],
    ),
]
