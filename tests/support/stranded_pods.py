"""Pods on nodes that have no kubelet, for the tests of podgc."""

from contextlib import asynccontextmanager

from owning import Objects
from pyinformer.api.core.v1 import Node, Pod
from workloads import HOLD, template

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}


@asynccontextmanager
async def silent_node(client, name, ready="False", taints=()):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    spec = {"taints": taints, "unschedulable": True}
    node = await Objects(client, "").make(name, kind=Node, spec=spec, status=status)
    try:
        yield node
    finally:
        await client.delete(Node, name)


async def pod_on(here, node, name, *, held=False, **status):
    """With no node, the pod is never scheduled."""
    place = {"nodeName": node} if node else {"schedulerName": "nobody"}
    finalizers = [HOLD] if held else []
    pod = await here.make(name, kind=Pod, finalizers=finalizers, spec=template(**place)["spec"])
    return await with_status(here, pod, **status) if status else pod


async def with_status(here, pod, **status):
    return await here.client.patch(
        Pod, pod.name, {"status": status}, namespace=pod.namespace, subresource="status"
    )


async def is_forced_out(here, pod, phase="Failed"):
    """Wait until only its finalizer keeps `pod`, and return what podgc wrote."""

    def has_ended(found):
        return (found.status.phase, found.metadata.deletion_grace_period_seconds) == (phase, 0)

    await here.until(pod, has_ended)
    return await here.current(pod)


async def is_lost_with_its_node(here, pod):
    ended = await is_forced_out(here, pod)
    (condition,) = ended.status.conditions
    assert condition.last_transition_time
    assert condition.replace(last_transition_time=None, last_probe_time=None).to_dict() == {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "DeletionByPodGC",
        "message": "PodGC: node no longer exists",
        "observedGeneration": pod.metadata.generation,
    }
    assert ended.status.observed_generation == pod.metadata.generation
