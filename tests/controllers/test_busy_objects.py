"""Writes land on an object that someone else keeps touching, whose cache is therefore outdated."""

from functools import partial

import pytest

from autoscaling import autoscaler, resource
from kcm_controllers.network.endpoint import EndpointController
from kcm_controllers.policy.horizontalpodautoscaling import AutoscalerController, AutoscalerSettings
from kcm_controllers.workloads.deployment import DeploymentController
from network_objects import manual_endpoints, service, subset
from pyinformer import Manager
from pyinformer.api.apps.v1 import ReplicaSet
from sandbox import Sandbox, becomes
from waiting import eventually
from workloads import deployment

BUSY = {"busy": "yes"}


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, None)


@pytest.fixture
def overtake(ns, proxy):
    """Someone changes the object just before its next update, and its watch stays behind."""

    def overtake(obj, **change):
        async def fault(proxy, request):
            proxy.pause_watches(obj.resource_type.plural)
            await ns.patch(obj, **change or {"metadata": {"annotations": BUSY}})
            return await proxy.forward(request)

        path = f"/{obj.resource_type.plural}/{obj.name}"
        proxy.intercept(lambda request: request.method == "PUT" and path in request.path, fault)

    return overtake


@pytest.fixture
def running(proxied, namespace):
    def running(controller):
        manager = Manager("kcm", namespace=namespace)
        manager.add(controller)
        return manager.running(proxied)

    return running


async def test_a_deployments_status(ns, overtake, running):
    overtake(web := await ns.create(deployment(1)))
    async with running(DeploymentController()):
        await eventually(partial(ns.conditions, web))
    revision = {"deployment.kubernetes.io/revision": "1"}
    assert (await ns.get(web)).metadata.annotations == BUSY | revision


@pytest.mark.parametrize("change", [{"replicas": 3}, {"minReadySeconds": 3}], ids=str)
async def test_a_deployments_replica_set(ns, overtake, running, change):
    web = await ns.create(deployment(1))
    async with running(DeploymentController()):
        (made,) = await eventually(partial(ns.children, web, ReplicaSet))
        overtake(made)
        await ns.patch(web, spec=change)

        async def has_changed():
            return (await ns.get(made)).spec.to_dict().items() >= change.items()

        await eventually(has_changed)
    assert (await ns.get(made)).metadata.annotations["busy"] == "yes"


async def test_no_size_is_written_that_was_decided_on_another_status(ns, overtake, running, proxy):
    web = await ns.create(deployment(1))
    async with running(DeploymentController()):
        (made,) = await eventually(partial(ns.children, web, ReplicaSet))
        overtake(made, status={"replicas": 1})
        await ns.scale(web, 3)
        await eventually(
            lambda: any(r.method == "GET" and r.path.endswith(made.name) for r in proxy.requests)
        )
    # The manager has let that reconcile finish.
    assert (await ns.get(made)).spec.replicas == 1


async def test_endpoints(ns, overtake, running):
    overtake(stale := await ns.create(manual_endpoints("web", subset(["10.0.0.1"], http=80))))
    await ns.create(service())

    async def addresses():
        return len((await ns.get(stale)).subsets)

    async with running(EndpointController()):
        await becomes(addresses, 0)
    assert (await ns.get(stale)).metadata.annotations["busy"] == "yes"


async def test_an_autoscalers_status(ns, overtake, running):
    overtake(hpa := await ns.create(autoscaler("web", resource(50))))
    async with running(AutoscalerController(AutoscalerSettings(sync_period=3600))):
        await eventually(partial(ns.conditions, hpa))
    assert (await ns.get(hpa)).metadata.annotations == BUSY
