"""Where kcm holds back and the Go binary would create objects without end."""

import base64
import json
import ssl

import pytest
from aiohttp import web

from kcm_controllers.workloads.deployment import DeploymentController
from kcm_controllers.workloads.replicaset import ReplicaSetController
from pyinformer import Manager
from pyinformer.api import find_condition
from pyinformer.api.admissionregistration.v1 import MutatingWebhookConfiguration
from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import Event
from pyinformer.testing import SimulatedNodes
from rollouts import deployment, template
from waiting import eventually


@pytest.fixture
async def nodes(client, namespace):
    manager = Manager("kcm")
    manager.add(DeploymentController())
    manager.add(ReplicaSetController())
    async with SimulatedNodes(client, 1, prefix=namespace) as nodes, manager.running(client):
        yield nodes


def web_on(node, namespace):
    spec = {"template": {"spec": {"nodeName": node}}}
    metadata = {"namespace": namespace, "uid": None}
    return deployment(2, 1, template=template("app:1")).merge({"metadata": metadata, "spec": spec})


@pytest.fixture
async def meddling_webhook(plane, client, namespace):
    """Gives the template of each new ReplicaSet in the namespace another annotation."""

    async def admit(request):
        review = await request.json()
        uid = review.pop("request")["uid"]
        patch = [{"op": "add", "path": "/spec/template/metadata/annotations", "value": {"a": uid}}]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        verdict = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        return web.json_response({**review, "response": verdict})

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.directory / "apiserver.crt", plane.directory / "apiserver.key")
    runner = web.ServerRunner(web.Server(admit), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    rule = {"operations": ["CREATE"], "apiGroups": ["apps"], "apiVersions": ["v1"]}
    hook = {
        "name": "meddler.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{**rule, "resources": ["replicasets"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
            "caBundle": plane.ca_file.read_bytes(),
        },
    }
    await client.create(MutatingWebhookConfiguration(metadata={"name": namespace}, webhooks=[hook]))
    spec = web_on("n", namespace).spec
    probe = ReplicaSet(
        metadata={"name": "probe", "namespace": namespace},
        spec={"selector": spec.selector, "template": spec.template},
    )

    async def in_force():
        return (await client.create(probe, dry_run=True)).spec.template.metadata.annotations

    await eventually(in_force)
    yield
    await client.delete(MutatingWebhookConfiguration, namespace)
    await runner.cleanup()


async def test_a_webhook_that_alters_templates_gets_one_replica_set(
    client, namespace, meddling_webhook, nodes
):
    await client.create(web_on(nodes.names[0], namespace))

    async def rolled_out():
        status = (await client.get(Deployment, "web", namespace=namespace)).status
        progress = find_condition(status.conditions, "Progressing")
        return progress and progress.reason == "NewReplicaSetAvailable"

    await eventually(rolled_out)
    assert len(await client.list(ReplicaSet, namespace=namespace)) == 1
    warning = {"reason": "ReplicaSetTemplateChanged"}
    await eventually(lambda: client.list(Event, namespace=namespace, field_selector=warning))
