import pytest

from objects import pod
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.authentication.v1 import TokenRequest, TokenRequestSpec
from pyinformer.api.autoscaling.v1 import Scale, ScaleSpec
from pyinformer.api.core.v1 import Binding, ObjectReference, Pod, PodStatus, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import Eviction, PodDisruptionBudget
from pyinformer.client import Conflict, TooManyRequests


async def test_status(client, namespace):
    created = await client.create(pod("a", namespace))
    changed = created.replace(status=PodStatus(message="replaced"))
    await client.replace(changed, subresource="status", dry_run=True)
    assert await client.get(Pod, "a", namespace=namespace) == created
    assert (await client.replace(changed, subresource="status")).status.message == "replaced"

    patch = {"status": {"message": "patched"}}
    assert (await client.patch(Pod, "a", patch, namespace=namespace)).status.message == "replaced"
    patched = await client.patch(Pod, "a", patch, namespace=namespace, subresource="status")
    assert patched.status.message == "patched"

    wanted = Pod(metadata=ObjectMeta(name="a", namespace=namespace), status=PodStatus(reason="R"))
    applied = await client.apply(wanted, field_manager="m", subresource="status")
    assert (applied.status.reason, applied.status.message) == ("R", "patched")


async def test_scale(client, namespace):
    async def replicas():
        return (await client.get(Deployment, "web", namespace=namespace)).spec.replicas

    model, labels = pod("web", namespace), {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": model.spec}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    await client.create(Deployment.from_dict({"metadata": model.metadata, "spec": spec}))
    subresource = client.subresource(Deployment, "web", "scale", namespace=namespace)
    scale = await subresource.get(Scale)
    three = scale.replace(spec=ScaleSpec(replicas=3))

    await subresource.replace(three, dry_run=True)
    await subresource.patch(Scale, {"spec": {"replicas": 2}}, dry_run=True)
    assert await replicas() == scale.spec.replicas == 1
    assert (await subresource.replace(three)).spec.replicas == await replicas() == 3
    with pytest.raises(Conflict):
        await subresource.replace(scale)
    await subresource.patch(Scale, {"spec": {"replicas": 0}})
    assert await replicas() == 0


async def test_eviction(client, namespace):
    created = await client.create(pod("a", namespace))
    eviction = Eviction(metadata=ObjectMeta(name="a", namespace=namespace))
    subresource = client.subresource(Pod, "a", "eviction", namespace=namespace)
    await subresource.create(eviction, dry_run=True)
    assert await client.list(Pod, namespace=namespace) == [created]
    assert await subresource.create(eviction) == eviction
    assert await client.list(Pod, namespace=namespace) == []


async def test_an_eviction_that_a_budget_forbids_fails_at_once(client, namespace, proxy, proxied):
    await client.create(pod("a", namespace))
    running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    await client.patch(Pod, "a", running, namespace=namespace, subresource="status")
    metadata = ObjectMeta(name="a", namespace=namespace)
    budget = {"metadata": metadata, "spec": {"minAvailable": 1, "selector": {}}}
    await client.create(PodDisruptionBudget.from_dict(budget))
    seen = {"status": {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1}}
    await client.patch(PodDisruptionBudget, "a", seen, namespace=namespace, subresource="status")

    subresource = proxied.subresource(Pod, "a", "eviction", namespace=namespace)
    with pytest.raises(TooManyRequests) as raised:
        await subresource.create(Eviction(metadata=metadata))
    assert raised.value.has_cause("DisruptionBudget")
    assert len(proxy.requests) == 1


async def test_binding(client, namespace):
    await client.create(pod("a", namespace))
    binding = Binding(metadata=ObjectMeta(name="a"), target=ObjectReference(name="node"))
    await client.subresource(Pod, "a", "binding", namespace=namespace).create(binding)
    assert (await client.get(Pod, "a", namespace=namespace)).spec.node_name == "node"


async def test_token(client, namespace):
    await client.create(ServiceAccount(metadata=ObjectMeta(name="a", namespace=namespace)))
    subresource = client.subresource(ServiceAccount, "a", "token", namespace=namespace)
    reply = await subresource.create(TokenRequest(spec=TokenRequestSpec(expiration_seconds=600)))
    assert reply.spec.expiration_seconds == 600
    assert reply.status.token.count(".") == 2
    assert reply.status.token not in repr(reply) + repr(reply.status)
