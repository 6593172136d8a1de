"""Neither manager rewrites the budgets, quotas and autoscalers that the other has settled."""

import asyncio

import pytest

from policy_objects import budget, container, pod_of, quota
from pyinformer.api.core.v1 import Namespace, ResourceQuota, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import PodDisruptionBudget
from sandbox import Sandbox
from waiting import eventually
from workloads import controlled_by, replica_set, with_metadata

CONTROLLERS = ["disruption", "resourcequota"]
FLAGS = []
KINDS = PodDisruptionBudget, ResourceQuota
RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """The test chooses the managers, and checks each itself."""


async def populated(client, plane, name):
    await client.create(Namespace(metadata=ObjectMeta(name=name)))
    ns = Sandbox(client, name, plane, None)
    await ns.create(ServiceAccount(metadata=ObjectMeta(name="default")))
    owner = await ns.create(replica_set(3))
    for pod, memory in {"a": "1Gi", "b": "1G", "c": "1e3"}.items():
        made = pod_of(pod, container(cpu="100m", memory=memory), nodeName="elsewhere")
        made = await ns.create(with_metadata(made, ownerReferences=controlled_by(owner)))
        await ns.patch(made, status=RUNNING)
    await ns.create(budget(maxUnavailable="10%"))
    await ns.create(budget("none", minAvailable=1))
    hard = {"cpu": "1500m", "memory": "8Gi", "count/replicasets.apps": "1", "count/nils.io": "1"}
    await ns.create(quota("q", hard))
    return ns


async def settled(ns):
    none, web = await ns.list(PodDisruptionBudget)
    [limit] = await ns.list(ResourceQuota)
    assert (len(none.status.conditions), web.status.disruptions_allowed) == (1, 1)
    assert len(limit.status.used) == 3


async def contents(ns):
    return [list(await ns.list(kind)) for kind in KINDS]


async def test_there_and_back(client, plane, managers):
    await managers.stop()
    spaces = []
    try:
        for turn, implementation in enumerate(["go", "kcm", "go"]):
            before = [await contents(ns) for ns in spaces]
            spaces.append(await populated(client, plane, f"policy-handover-{turn}"))
            running = await managers.switch_to(implementation, CONTROLLERS, FLAGS)
            await eventually(lambda: asyncio.gather(settled(spaces[-1])), timeout=60)
            await asyncio.sleep(1)
            for ns, objects in zip(spaces, before, strict=False):
                assert await contents(ns) == objects
                assert [w for w in running.writes(ns.name) if w[2] != "events"] == []
            assert not running.take_problems()
            await managers.stop()
    finally:
        for ns in spaces:
            for kind in KINDS:
                await client.delete_collection(kind, namespace=ns.name)
