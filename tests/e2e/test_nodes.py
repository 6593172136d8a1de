"""Pods leave a node that is drained, and one whose kubelet has died."""

import pytest

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.testing import eventually
from real_workloads import WAIT, Traffic, await_rollout, expose, nodes_of_pods, preferring, web
from tools.e2e.commands import E2EError

UNREACHABLE = "node.kubernetes.io/unreachable"


@pytest.fixture
async def worker(cluster, client):
    """It is ready and schedulable again after the test."""
    node = cluster.nodes[1]
    yield node
    if not node.is_running("kubelet"):
        node.start_kubelet()
    cluster.kubectl("uncordon", node.name)

    async def has_no_taints():
        return not (await client.get(Node, node.name)).spec.taints

    await eventually(has_no_taints, WAIT)


async def test_a_drain_keeps_to_the_budget(cluster, client, namespace, worker):
    await client.create(web(namespace, 2, affinity=preferring(worker)))
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 2}
    metadata = {"name": "web", "namespace": namespace, "labels": {"app": "web"}}
    await client.create(PodDisruptionBudget.from_dict({"metadata": metadata, "spec": spec}))
    await_rollout(cluster, namespace)
    assert await nodes_of_pods(client, namespace) == [worker.name] * 2
    # Other tests' pods may still be terminating, so the drain takes only this test's.
    cluster.kubectl("-n", namespace, "label", "pods", "--all", f"test={namespace}")
    drain = "drain", worker.name, f"--pod-selector=test={namespace}"

    async def has_counted_the_pods():
        budget = await client.get(PodDisruptionBudget, "web", namespace=namespace)
        return budget.status.current_healthy == 2

    await eventually(has_counted_the_pods, WAIT)
    with Traffic(await expose(client, namespace)):
        with pytest.raises(E2EError, match="would violate the pod's disruption budget"):
            cluster.kubectl(*drain, "--timeout=4s")
        assert await nodes_of_pods(client, namespace) == [worker.name] * 2

        relaxed = {"spec": {"minAvailable": 1}}
        await client.patch(PodDisruptionBudget, "web", relaxed, namespace=namespace)
        cluster.kubectl(*drain, f"--timeout={WAIT}s")
        await_rollout(cluster, namespace)
    assert await nodes_of_pods(client, namespace) == [cluster.control_plane.name] * 2


async def test_pods_move_when_their_kubelet_is_killed(cluster, client, namespace, worker):
    briefly = {"key": UNREACHABLE, "effect": "NoExecute", "tolerationSeconds": 2}
    tolerations = [{**briefly, "operator": "Exists"}]
    await client.create(web(namespace, 2, affinity=preferring(worker), tolerations=tolerations))
    await_rollout(cluster, namespace)
    assert await nodes_of_pods(client, namespace) == [worker.name] * 2
    address = await expose(client, namespace)

    async def serves_from_the_other_node():
        slices = await client.list(EndpointSlice, namespace=namespace)
        ready = [e.node_name for each in slices for e in each.endpoints if e.conditions.ready]
        assert ready == [cluster.control_plane.name] * 2

    worker.kill("kubelet")
    await eventually(serves_from_the_other_node, 50 + WAIT)
    node = await client.get(Node, worker.name)
    assert find_condition(node.status.conditions, "Ready").reason == "NodeStatusUnknown"
    assert {taint.key for taint in node.spec.taints} == {UNREACHABLE}
    stranded = await client.list(
        Pod, namespace=namespace, field_selector=f"spec.nodeName={worker.name}"
    )
    reasons = [find_condition(pod.status.conditions, "DisruptionTarget").reason for pod in stranded]
    assert reasons == ["DeletionByTaintManager"] * 2

    async def only_the_new_pods_are_left():
        return len(await client.list(Pod, namespace=namespace)) == 2

    # Only its kubelet can confirm that a pod has stopped.
    with Traffic(address):
        worker.start_kubelet()
        await eventually(only_the_new_pods_are_left, WAIT)
