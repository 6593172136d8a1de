from kcm_controllers.workloads.deployment import DeploymentController
from pyinformer import Manager
from pyinformer.api.apps.v1 import Deployment
from waiting import eventually
from workloads import deployment, with_metadata


async def test_the_status_lands_though_the_cache_never_has_the_latest_version(
    client, proxy, proxied, namespace
):
    async def overtake(proxy, request):
        proxy.pause_watches("deployments")
        await client.patch(Deployment, "web", labelled, namespace=namespace)
        return await proxy.forward(request)

    async def reported():
        found = await client.get(Deployment, "web", namespace=namespace)
        return found.status.conditions and found

    labelled = {"metadata": {"labels": {"busy": "yes"}}}
    proxy.intercept(lambda request: request.path.endswith("/web/status"), overtake)
    manager = Manager("kcm", namespace=namespace)
    manager.add(DeploymentController())
    await client.create(with_metadata(deployment(1), namespace=namespace))
    async with manager.running(proxied):
        found = await eventually(reported)
    assert found.metadata.labels == {"busy": "yes"}
    assert found.metadata.annotations == {"deployment.kubernetes.io/revision": "1"}
