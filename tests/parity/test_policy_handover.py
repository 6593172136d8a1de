"""Neither manager rewrites the budgets, quotas and autoscalers that the other has settled."""

import asyncio
from functools import partial

import pytest

from autoscaling import autoscaler, clear_away, metric, resource, running, still_target
from policy_objects import budget, container, quota
from pyinformer.api.apps.v1 import ReplicaSet, StatefulSet
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler
from pyinformer.api.core.v1 import Namespace, ResourceQuota, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.testing import MetricsServer
from sandbox import Sandbox
from waiting import eventually
from workloads import bare_pod, controlled_by, replica_set, with_metadata

CONTROLLERS = ["disruption", "resourcequota", "horizontalpodautoscaling"]
FLAGS = ["--horizontal-pod-autoscaler-sync-period=300ms"]
KINDS = PodDisruptionBudget, ResourceQuota, HorizontalPodAutoscaler, StatefulSet


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """The test chooses the managers, and checks each itself."""


async def populate(ns, metrics):
    await ns.client.create(Namespace(metadata=ObjectMeta(name=ns.name)))
    await ns.create(ServiceAccount(metadata=ObjectMeta(name="default")))
    owner = await ns.create(replica_set(3))
    for pod, memory in {"a": "1Gi", "b": "1G", "c": "1e3"}.items():
        made = bare_pod(pod, container(cpu="100m", memory=memory), nodeName="none")
        made = await ns.create(with_metadata(made, ownerReferences=controlled_by(owner)))
        await ns.patch(made, status=running())
    await ns.create(budget(maxUnavailable="10%"))
    await ns.create(budget("none", minAvailable=1))

    # The idle ones would go down to one replica, were it not for stabilisation.
    metrics.set_external(ns.name, "jobs", 2, labels={"queue": "a"})
    for name, specs, spec in [
        ("idle", [resource(50)], {}),
        ("idle-with-rules", [resource("1Gi", "memory")], {"behavior": {"scaleUp": {}}}),
        (
            "partial",
            [metric("Pods", "nil", "1"), metric("External", "jobs", "1", {"queue": "a"})],
            {},
        ),
        ("unmeasured", [metric("Pods", "nil", "1")], {}),
    ]:
        await still_target(ns, metrics, name, [{"app": {"cpu": "1m", "memory": "1500k"}}] * 2)
        await ns.create(autoscaler(name, *specs, **spec))
    hard = {"cpu": "1500m", "memory": "8Gi", "count/replicasets.apps": "1", "count/nils.io": "1"}
    await ns.create(quota("q", hard))


async def is_settled(ns):
    none, web = await ns.list(PodDisruptionBudget)
    [limit] = await ns.list(ResourceQuota)
    assert (len(none.status.conditions), web.status.disruptions_allowed) == (1, 1)
    assert len(limit.status.used) == 3
    autoscalers = await ns.list(HorizontalPodAutoscaler)
    reasons = [condition.reason for hpa in autoscalers for condition in hpa.status.conditions[:1]]
    assert reasons == [*["ScaleDownStabilized"] * 2, "ReadyForNewScale", "SucceededGetScale"]
    assert [target.spec.replicas for target in await ns.list(StatefulSet)] == [2] * 4


async def contents(ns):
    return [list(await ns.list(kind)) for kind in KINDS]


async def test_there_and_back(client, plane, managers):
    spaces = []

    async def take_over(implementation, metrics):
        """That it settles a new namespace shows that it has passed the earlier ones."""
        before = {ns: await contents(ns) for ns in spaces}
        spaces.append(Sandbox(client, f"policy-handover-{len(spaces)}", plane, None))
        await populate(spaces[-1], metrics)
        manager = await managers.switch_to(implementation, CONTROLLERS, FLAGS)
        await eventually(partial(is_settled, spaces[-1]), timeout=60)
        await asyncio.sleep(1)
        for ns, objects in before.items():
            assert await contents(ns) == objects
            assert [write for write in manager.writes(ns.name) if write[2] != "events"] == []
        assert not manager.take_problems()
        await managers.stop()

    await managers.stop()
    try:
        async with MetricsServer(client) as metrics:
            for implementation in "go", "kcm", "go":
                await take_over(implementation, metrics)
    finally:
        for ns in spaces:
            await clear_away(ns, PodDisruptionBudget, ResourceQuota, ReplicaSet)
