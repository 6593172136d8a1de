"""Each example as its user would run it. Operators get nothing but their generated RBAC."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
import yaml

from commands import EXAMPLES, PYINFORMER, finish, kubectl
from objects import pod
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Event, Namespace, Node, Pod, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import eventually
from secret_copier import FROM, SHARE
from web import Web, WebSpec
from zone_labeller import ZONE, label_pods


@pytest.fixture
def deployed(plane, client):
    """Applies an example's manifests, and runs its Deployment's command as its service account."""

    @asynccontextmanager
    async def deployed(module, *flags):
        printed = await finish(*PYINFORMER, "manifests", f"{module}:manager", *flags, cwd=EXAMPLES)
        # The manual's examples may have installed a CRD of the same name.
        await kubectl(
            plane, "apply", "--server-side", "--force-conflicts", "-f-", stdin=printed.out
        )
        (deployment,) = (d for d in yaml.safe_load_all(printed.out) if d["kind"] == "Deployment")
        name, home = deployment["metadata"]["name"], deployment["metadata"]["namespace"]
        _, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
        kubeconfig = plane.kubeconfig_for(f"system:serviceaccount:{home}:{name}")
        process = await plane.spawn(
            name,
            [
                *("env", f"PYTHONPATH={EXAMPLES}", *PYINFORMER, *arguments),
                *(f"--kubeconfig={kubeconfig}", f"--leader-elect-namespace={home}"),
                *("--health-address=127.0.0.1:0", "--trace-address=127.0.0.1:0"),
            ],
        )
        try:
            await eventually(lambda: "started with" in process.log.read_text(), 90)
            yield
        finally:
            code = await process.stop(grace=30)
            print(process.log.read_text())
        lines = [json.loads(line) for line in process.log.read_text().splitlines()]
        bad = [line for line in lines if line["level"] == "error" or "forbidden" in line["message"]]
        assert (code, bad) == (0, [])
        if not flags:
            assert (await client.get(Lease, name, namespace=home)).spec.holder_identity == ""

    return deployed


def test_the_web_operator_is_short():
    assert len((EXAMPLES / "web.py").read_text().splitlines()) <= 40


@pytest.mark.parametrize("flags", [(), ("--shards=4", "--replicas=3")], ids=["plain", "sharded"])
async def test_web(client, namespace, deployed, flags):
    async def as_asked():
        spec = (await client.get(Deployment, "shop", namespace=namespace)).spec
        assert (spec.replicas, spec.template.spec.containers[0].image) == (1, "shop:1")

    async def reported():
        assert (await client.get(Web, "shop", namespace=namespace)).status.ready_replicas == 1

    async with deployed("web", *flags):
        metadata = ObjectMeta(name="shop", namespace=namespace)
        await client.create(Web(metadata=metadata, spec=WebSpec(image="shop:1")))
        await eventually(as_asked)
        await client.patch(Deployment, "shop", {"spec": {"replicas": 7}}, namespace=namespace)
        await eventually(as_asked)
        await client.delete(Deployment, "shop", namespace=namespace)
        await eventually(as_asked)
        ready = {"status": {"replicas": 1, "readyReplicas": 1}}
        await client.patch(Deployment, "shop", ready, namespace=namespace, subresource="status")
        await eventually(reported)


async def test_secret_copier(client, namespace, deployed):
    def secret(where, value, labels=None):
        metadata = ObjectMeta(name=namespace, namespace=where, labels=labels)
        return Secret(metadata=metadata, data={"key": value})

    async def ask(suffix):
        metadata = ObjectMeta(name=f"{namespace}{suffix}", labels={FROM: namespace})
        return (await client.create(Namespace(metadata=metadata))).name

    async def holds(expected):
        async def values():
            found = await client.list(Secret, field_selector={"metadata.name": namespace})
            assert {each.namespace: each.data["key"] for each in found} == expected

        await eventually(values)

    a, taken = await ask("-a"), await ask("-taken")
    await client.create(secret(taken, b"theirs"))
    async with deployed("secret_copier"):
        await client.create(secret(namespace, b"1", {SHARE: "yes"}))
        await holds({namespace: b"1", a: b"1", taken: b"theirs"})
        (event,) = await eventually(lambda: client.list(Event, namespace=namespace))
        assert event.reason == "InTheWay"

        b = await ask("-b")
        await client.patch(Secret, namespace, {"data": {"key": b"2"}}, namespace=namespace)
        await client.patch(Namespace, a, {"metadata": {"labels": {FROM: None}}})
        await holds({namespace: b"2", b: b"2", taken: b"theirs"})
        await client.delete(Secret, namespace, namespace=b)
        await holds({namespace: b"2", b: b"2", taken: b"theirs"})

        await client.delete(Secret, namespace, namespace=namespace)
        await holds({taken: b"theirs"})


async def test_zone_labeller(client, namespace):
    async def zone():
        return (await client.get(Pod, "p", namespace=namespace)).metadata.labels.get(ZONE)

    async def follows(value):
        async def check():
            assert await zone() == value

        await client.patch(Node, namespace, {"metadata": {"labels": {ZONE: value}}})
        await eventually(check)

    await client.create(Node(metadata=ObjectMeta(name=namespace)))
    await client.create(pod("p", namespace, node_name=namespace))
    running = asyncio.create_task(label_pods(client))
    try:
        for value in "east", "west", None:
            await follows(value)
    finally:
        running.cancel()
        await asyncio.wait([running])
        await client.delete(Node, namespace)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--trace-address=:8082", "the trace has no authentication"),
        ("--webhook-certificates=absent", "absent/tls.key: No such file"),
    ],
)
async def test_run_names_a_mistake(plane, flag, message):
    flags = f"--kubeconfig={plane.kubeconfig}", "--health-address=off", "--trace-address=off", flag
    done = await finish(*PYINFORMER, "run", EXAMPLES / "web.py", *flags)
    assert done.code != 0
    assert message in done.err.splitlines()[-1]
    assert "Traceback" not in done.err
