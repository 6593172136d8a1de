"""The disruption controller on the real server, with no help from pod events."""

from contextlib import asynccontextmanager

import pytest

from autoscaling import clear_away, running
from kcm_controllers.policy.disruption import DisruptionController
from policy_objects import budget, pod_of
from pyinformer import Manager
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from pyinformer.api.policy.v1 import Eviction, PodDisruptionBudget
from sandbox import Sandbox, becomes, stays
from workloads import controlled_by, replica_set, with_metadata


@pytest.fixture
async def ns(client, namespace, plane):
    ns = Sandbox(client, namespace, plane, None)
    owner = await ns.create(replica_set(2))
    for name in "ab":
        pod = await ns.create(with_metadata(pod_of(name), ownerReferences=controlled_by(owner)))
        await ns.patch(pod, status=running())
    yield ns
    await clear_away(ns, PodDisruptionBudget, ReplicaSet)


@asynccontextmanager
async def one_may_go(ns, client):
    """Gives a function that reads the evictions allowed, and the pods whose are under way."""

    async def read():
        status = (await ns.get(pdb)).status
        return status.disruptions_allowed, list(status.disrupted_pods)

    pdb = await ns.create(budget(maxUnavailable=1))
    manager = Manager("kcm")
    manager.add(DisruptionController())
    async with manager.running(client):
        await becomes(read, (1, []))
        yield read


async def test_a_lagging_cache_does_not_grant_an_eviction_twice(ns, proxy, proxied):
    async with one_may_go(ns, proxied) as read:
        proxy.pause_watches("pods")
        target = ns.client.subresource(Pod, "a", "eviction", namespace=ns.name)
        await target.create(Eviction(metadata={"name": "a"}))
        await stays(read, (0, ["a"]))
        proxy.resume_watches("pods")
        await becomes(read, (0, []))


async def test_an_owner_that_wants_more_pods_than_it_gets_uses_up_the_budget(ns, client):
    async with one_may_go(ns, client) as read:
        await ns.scale(replica_set(2), 3)
        await becomes(read, (0, []))
