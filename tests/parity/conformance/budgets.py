"""PodDisruptionBudgets."""

import pytest

from batch_objects import ago
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from pyinformer.api.policy.v1 import Eviction, PodDisruptionBudget
from pyinformer.client import TooManyRequests
from sandbox import becomes
from sets import has_status
from tests.parity.conformance import steps
from tests.parity.conformance.steps import update

LABELS = {"foo": "bar"}


async def _budget(ns, min_available, name="foo", labels=LABELS):
    spec = {"minAvailable": min_available, "selector": {"matchLabels": labels}}
    manifest = {"metadata": {"name": name, "labels": labels}, "spec": spec}
    created = await ns.create(PodDisruptionBudget.from_dict(manifest))
    await has_status(ns, created)
    return created


async def each_change_is_observed(ns):
    made = await _budget(ns, "1%")
    await update(ns, made, {"spec": {"minAvailable": "2%"}})
    await has_status(ns, made)
    await ns.patch(made, spec={"minAvailable": "3%"})
    await has_status(ns, made)
    await ns.delete(made)


async def budgets_go_with_their_collection(ns):
    labels = {"foo_pdb": "bar_pdb"}
    await _budget(ns, 2, "foo", labels)
    await steps.goes_with_its_collection(ns, await _budget(ns, "1%", "foo2", labels))


async def the_status_tells_how_many_may_go(ns):
    made = await _budget(ns, 1)
    for n in range(3):
        await ns.create(steps.pod(f"pod-{n}", LABELS))
    await has_status(ns, made, currentHealthy=3, desiredHealthy=1, disruptionsAllowed=2)


async def a_disrupted_pod_is_noted_and_struck_off(ns):
    async def disrupted():
        return list((await ns.get(made)).status.disrupted_pods)

    made = await _budget(ns, 1)
    await ns.create(steps.pod("pod-0", LABELS))
    await has_status(ns, made, currentHealthy=1)
    await update(ns, made, {"status": {"disruptedPods": {"pod-0": ago(0)}}}, "status")
    await has_status(ns, made, currentHealthy=0)
    assert await disrupted() == ["pod-0"]
    await ns.patch(made, status={"disruptedPods": None})
    await has_status(ns, made, currentHealthy=1)
    await becomes(disrupted, [])


async def an_eviction_waits_until_the_budget_allows_it(ns):
    async def evict():
        pod, *_ = await ns.children(owner)
        eviction = ns.client.subresource(Pod, pod.name, "eviction", namespace=ns.name)
        await eviction.create(Eviction(metadata={"name": pod.name}))

    async def refuses():
        with pytest.raises(TooManyRequests) as raised:
            await evict()
        assert raised.value.has_cause("DisruptionBudget")

    made = await _budget(ns, 3)
    owner = await steps.started(ns, steps.workload(ReplicaSet, "rs", 3, LABELS))
    await refuses()
    await update(ns, made, {"spec": {"minAvailable": 2}})
    await has_status(ns, made, currentHealthy=3, disruptionsAllowed=1)
    await evict()
    await ns.patch(made, spec={"minAvailable": None, "maxUnavailable": 0})
    await has_status(ns, made, currentHealthy=3, desiredHealthy=3, disruptionsAllowed=0)
    await refuses()
    await ns.delete(made)
    await evict()
