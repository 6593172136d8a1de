"""Autoscalers of ReplicationControllers, whose controller the gated scenarios leave off."""

from autoscaling import autoscaler, metric
from pyinformer.api.core.v1 import ReplicationController
from workloads import workload

_TARGET = {"apiVersion": "v1", "kind": "ReplicationController"}


async def autoscaled(ns, name, replicas, goal, metadata=None, **spec):
    """Returns a target that stays as the test and the autoscaler make it, and that autoscaler."""
    target = await ns.create(workload(ReplicationController, replicas, name))
    await ns.patch(target, status={"replicas": replicas})
    manifest = autoscaler(name, goal, target=_TARGET, **spec).merge({"metadata": metadata or {}})
    return target, await ns.create(manifest)


async def scaled_by_a_queue(ns, metrics, name, length, replicas=10, **spec):
    """The autoscaler wants a replica for each 100 in the queue."""
    metrics.set_external(ns.name, name, length)
    return await autoscaled(ns, name, replicas, metric("External", name, "100"), **spec)


async def size(ns, target):
    return (await ns.get(target)).spec.replicas
