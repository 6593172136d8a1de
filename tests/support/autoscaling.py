"""Autoscalers, and targets whose pods stay as the test made them."""

from datetime import UTC, datetime

from policy_objects import ago, container
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler
from pyinformer.api.core.v1 import Pod
from workloads import bare_pod, workload

AT_ONCE = {"scaleDown": {"stabilizationWindowSeconds": 0}}


def autoscaler(name, *metrics, target=None, **spec):
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, **(target or {})}
    spec = {"scaleTargetRef": reference, "maxReplicas": 20, "metrics": metrics, **spec}
    return HorizontalPodAutoscaler.from_dict({"metadata": {"name": name}, "spec": spec})


def goal(amount):
    """A number is a utilization, `=x` a value and other text an average value."""
    if isinstance(amount, int):
        return {"type": "Utilization", "averageUtilization": amount}
    if amount.startswith("="):
        return {"type": "Value", "value": amount[1:]}
    return {"type": "AverageValue", "averageValue": amount}


def resource(amount, name="cpu", container=None):
    source = {"name": name, "target": goal(amount)}
    if container:
        source["container"] = container
        return {"type": "ContainerResource", "containerResource": source}
    return {"type": "Resource", "resource": source}


def metric(type, name, amount, labels=None, **source):
    identifier = {"name": name, **({"selector": {"matchLabels": labels}} if labels else {})}
    return {"type": type, type.lower(): {"metric": identifier, "target": goal(amount), **source}}


def running(started=1000, changed=990, ready=True, now=None):
    """A pod's status. The numbers are seconds ago."""
    now = now or datetime.now(UTC)
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": ago(changed, now)}
    return {"phase": "Running", "startTime": ago(started, now), "conditions": [condition]}


async def still_target(ns, metrics, name, usages, *containers, replicas=None, **spec):
    """A StatefulSet that no controller runs, with a ready pod for each CPU usage."""
    count = len(usages) if replicas is None else replicas
    target = await ns.create(workload(StatefulSet, count, name))
    await ns.patch(target, status={"replicas": count})
    for index, usage in enumerate(usages):
        parts = containers or [container(cpu="100m")]
        pod = await ns.create(
            bare_pod(f"{name}-{index}", *parts, app=name, nodeName="none", **spec)
        )
        await ns.patch(pod, status=running())
        if metrics and usage:
            used = usage if isinstance(usage, dict) else {"app": {"cpu": usage}}
            metrics.set_usage(ns.name, pod.name, used)
    return target


async def clear_away(ns, *kinds):
    for kind in HorizontalPodAutoscaler, StatefulSet, *kinds, Pod:
        await ns.client.delete_collection(kind, namespace=ns.name, grace_period_seconds=0)
