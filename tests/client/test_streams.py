"""Logs, exec and port-forward, as far as they need no kubelet. The rest is in tests/e2e."""

import asyncio
import socket
from datetime import datetime

import pytest
from aiohttp import web

from full_pool import full_pool
from identities import certificate_user, run_kubectl
from objects import config_map, pod
from pyinformer import Client, Manager
from pyinformer.api import PartialObjectMetadata
from pyinformer.api.core.v1 import Container, Node, NodeAddress, NodeStatus, Pod
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import (
    ApiError,
    BadRequest,
    Forbidden,
    NotFound,
    ReadOnlyError,
    RequestTimeout,
    ServerError,
    TransportError,
)
from pyinformer.runtime import LeadershipLost, Permission
from pyinformer.runtime.manifests import manifests
from pyinformer.testing import hang, refuse
from relay import connect_proxy
from waiting import eventually


async def logs(client, target, **options):
    return [line async for line in client.logs(target, **options)]


async def execute(client, target, **options):
    return await client.exec(target, ["login", "hunter2"], **options)


async def port_forward(client, target, **options):
    async with client.port_forward(target, 80, **options):
        pass


SUBRESOURCES = {logs: "log", execute: "exec", port_forward: "portforward"}
each_call = pytest.mark.parametrize("call", SUBRESOURCES)
each_write = pytest.mark.parametrize("call", [execute, port_forward])


@pytest.fixture
def absent(namespace):
    return pod("absent", namespace)


@pytest.fixture
async def placed(client, namespace):
    """A pod on a simulated node's address, which the local API server refuses to connect to."""
    status = NodeStatus(addresses=[NodeAddress(type="InternalIP", address="127.18.0.1")])
    await client.create(Node(metadata=ObjectMeta(name=namespace), status=status))
    yield await client.create(pod("placed", namespace, node_name=namespace))
    await client.delete(Pod, "placed", namespace=namespace, grace_period_seconds=0)
    await client.delete(Node, namespace)


@each_call
async def test_a_missing_pod(call, client, namespace):
    with pytest.raises(NotFound, match='pods "absent" not found'):
        await call(client, "absent", namespace=namespace)


@each_write
async def test_a_pod_without_a_node(call, client, namespace):
    with pytest.raises(BadRequest, match="does not have a host assigned"):
        await call(client, await client.create(pod("waiting", namespace)))


@pytest.mark.parametrize("call", [logs, execute])
async def test_a_missing_container(call, client, placed):
    with pytest.raises(BadRequest, match="container a&b is not valid for pod placed"):
        await call(client, placed, container="a&b")


@pytest.mark.parametrize(
    ("names", "annotated", "expected"),
    [
        (["proxy", "app"], "app", "app"),
        (["app"], "sidecar", "sidecar"),
        (["proxy", "app"], "absent", "proxy"),
        (["proxy", "app"], "", "proxy"),
    ],
)
async def test_the_default_container_is_kubectl_s(
    plane, proxy, proxied, namespace, names, annotated, expected
):
    containers = [Container(name=name, image="app:1") for name in ["sidecar", *names]]
    changes = {
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": annotated}},
        "spec": {"initContainers": containers[:1], "containers": containers[1:]},
    }
    created = await proxied.create(pod("p", namespace).merge(changes))
    partial = await proxied.get(PartialObjectMetadata.of(Pod), "p", namespace=namespace)
    await run_kubectl(plane, proxy.kubeconfig, "logs", "p", "-n", namespace)
    for target in created, partial, "p":
        await logs(proxied, target, namespace=namespace)
        with pytest.raises(ApiError):  # The pod has no node.
            await execute(proxied, target, namespace=namespace)
    asked = [r.query["container"] for r in proxy.requests if r.path.endswith(("/log", "/exec"))]
    assert asked == [expected] * 7


async def test_logs_by_name_need_no_right_to_read_the_pod(proxy, proxied, namespace):
    await proxied.create(pod("p", namespace))
    proxy.intercept(lambda request: request.path.endswith("/pods/p"), refuse(403))
    assert await logs(proxied, "p", namespace=namespace) == []
    assert proxy.requests[-1].path.endswith("/log")


@pytest.mark.parametrize("call", [logs, execute])
async def test_a_node_that_cannot_be_reached(call, client, placed):
    with pytest.raises(ServerError, match="a simulated node runs no containers") as raised:
        await call(client, placed)
    assert "hunter2" not in f"{raised.value} {raised.value.status.to_dict()}"


async def test_a_forwarded_connection_that_fails_names_its_cause(client, placed, caplog):
    async def read_from_the_pod():
        nonlocal address
        async with full_pool(), client.port_forward(placed, 80) as address:
            reader, writer = await asyncio.open_connection(*address)
            try:
                await reader.readexactly(1)
            finally:
                writer.close()

    address = None
    with pytest.raises(asyncio.IncompleteReadError) as raised:
        await read_from_the_pod()
    (note,) = raised.value.__notes__
    assert f"{placed.key}:80" in note
    assert "a simulated node runs no containers" in note
    assert caplog.messages == [note]
    assert address[0] == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*address)


async def test_a_local_port_that_is_taken(client, placed):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        await port_forward(client, placed, local_port=taken.getsockname()[1])


async def test_bad_arguments_send_nothing(proxy, proxied, absent):
    async def forward(*ports, **options):
        async with proxied.port_forward(absent, *ports, **options):
            pass

    cases = [
        (TypeError, "list of arguments", lambda: proxied.exec(absent, "ls -l")),
        (TypeError, "must be a string", lambda: proxied.exec(absent, ["sleep", 1])),
        (ValueError, "name of a program", lambda: proxied.exec(absent, [])),
        (ValueError, "NUL", lambda: proxied.exec(absent, ["echo", "a\0b"])),
        (TypeError, "stdin must be", lambda: execute(proxied, absent, stdin=7)),
        (ValueError, "max_bytes", lambda: execute(proxied, absent, max_bytes=-1)),
        (TypeError, "not a ConfigMap", lambda: execute(proxied, config_map("absent"))),
        (ValueError, "not a valid name", lambda: logs(proxied, "a/exec")),
        (ValueError, "not in the namespace", lambda: logs(proxied, absent, namespace="other")),
        (ValueError, "time zone", lambda: logs(proxied, absent, since_time=datetime.min)),  # noqa: DTZ901
        (ValueError, "port must be", lambda: forward("http")),
        (ValueError, "port must be", lambda: forward(0)),
        (ValueError, "local_port must be", lambda: forward(80, local_port=65536)),
    ]
    for error, message, call in cases:
        with pytest.raises(error, match=message):
            await call()
    assert not proxy.requests


@each_call
async def test_a_read_only_client_sends_only_logs(call, proxy, proxied, absent):
    heard = []
    with pytest.raises(NotFound if call is logs else ReadOnlyError) as raised:
        await call(proxied.read_only(heard.append).derive(), absent)
    assert len(proxy.requests) == (call is logs)
    if call is not logs:
        assert heard == [error := raised.value]
        assert error.verb == ("exec" if call is execute else "port_forward")
        assert (error.resource_type, error.subresource) == (Pod.resource_type, SUBRESOURCES[call])
        assert (error.namespace, error.name) == (absent.namespace, "absent")
        assert "hunter2" not in f"{error} {error!r}"


@each_call
async def test_a_deposed_leader_sends_only_logs(call, proxy, proxied, absent):
    def fence():
        raise LeadershipLost("the Lease has expired")

    with pytest.raises(NotFound if call is logs else LeadershipLost):
        await call(proxied.with_hooks(fences=(fence,)), absent)
    await proxied.request("GET", "/version")  # A request that had left would have arrived by now.
    assert len(proxy.requests) == 1 + (call is logs)


@each_call
async def test_only_logs_are_asked_for_again_after_a_broken_connection(
    call, proxy, proxied, absent
):
    async def cut(_, request):
        request.cut()
        return web.Response()

    proxy.intercept(lambda _: True, cut)
    with pytest.raises(NotFound if call is logs else TransportError) as raised:
        await call(proxied, absent)
    assert len(proxy.requests) == 1 + (call is logs)
    assert raised.value.outcome_unknown == (call is not logs)


@each_call
async def test_a_401_is_tried_once_more_and_a_redirect_never(call, proxy, proxied, absent):
    async def redirect(*_):
        return web.Response(status=307, headers={"Location": "/version"})

    proxy.intercept(lambda _: True, refuse(401))
    proxy.intercept(lambda _: True, redirect)
    with pytest.raises(ApiError, match="307"):
        await call(proxied, absent)
    path = f"/api/v1/namespaces/{absent.namespace}/pods/absent/{SUBRESOURCES[call]}"
    assert [request.path for request in proxy.requests] == [path, path]


@each_call
async def test_opening_has_the_timeout_and_the_rate_limit(call, proxy, absent):
    proxy.intercept(lambda _: True, hang)
    connect = Client.connect(kubeconfig=proxy.kubeconfig, qps=0.001, burst=1, timeout=0.1)
    async with connect as client:
        with pytest.raises(RequestTimeout) as raised:
            await call(client, absent)
        assert "hunter2" not in str(raised.value)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(client, absent), 0.2)
    assert len(proxy.requests) <= 1


@each_call
async def test_the_proxy_and_impersonation_apply(call, plane, kubeconfig, absent):
    user = certificate_user(plane, "root", ["system:masters"]) | {"as": "mallory"}
    async with connect_proxy(plane) as (port, heads):
        cluster = {"proxy-url": f"http://me:pw@127.0.0.1:{port}", "tls-server-name": "localhost"}
        async with Client.connect(kubeconfig=kubeconfig(user, cluster)) as client:
            refusal = f'"mallory" cannot get resource "pods/{SUBRESOURCES[call]}"'
            with pytest.raises(Forbidden, match=refusal):
                await call(client, absent)
    (head,) = heads
    assert "Proxy-Authorization: Basic" in head


async def test_the_server_s_name_is_verified(plane, kubeconfig, absent):
    path = kubeconfig(certificate_user(plane, "alice"), {"tls-server-name": "other.test"})
    async with Client.connect(kubeconfig=path) as client:
        with pytest.raises(TransportError, match=r"not valid for 'other\.test'") as raised:
            await execute(client, absent)
    assert not raised.value.outcome_unknown


@each_call
async def test_a_permission_grants_one_of_them(call, plane, client, namespace, absent):
    verbs = ["get"] if call is logs else ["get", "create"]
    permission = Permission(Pod, verbs, subresource=SUBRESOURCES[call])
    manager = Manager("m", namespace=namespace, permissions=[permission])
    for obj in manifests(manager.spec, "m:manager", namespace=namespace):
        if obj.resource_type.kind in ("Role", "RoleBinding"):
            await client.create(obj)
    account = plane.kubeconfig_for(f"system:serviceaccount:{namespace}:m")
    async with Client.connect(kubeconfig=account, qps=None) as limited:

        async def is_allowed(attempt):
            with pytest.raises((Forbidden, NotFound)) as raised:
                await attempt(limited, absent)
            return raised.type is NotFound

        await eventually(lambda: is_allowed(call))
        assert [other for other in SUBRESOURCES if await is_allowed(other)] == [call]
