import asyncio
import gc
import socket
import ssl
from contextlib import AsyncExitStack

import aiohttp
import pytest

from objects import config_map
from pyinformer import Client
from pyinformer.api.authentication.v1 import SelfSubjectReview, TokenRequest, TokenRequestSpec
from pyinformer.api.core.v1 import ConfigMap, Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Forbidden, ServerError, TransportError
from pyinformer.testing import FaultProxy, hang, lose_reply, refuse
from waiting import eventually


def anything(request):
    return True


async def whoami(client):
    user = (await client.create(SelfSubjectReview())).status.user_info
    return user.username, set(user.groups)


async def test_callers_keep_their_identity(proxy, client, proxied, namespace):
    async with Client.connect(kubeconfig=proxy.kubeconfig_for("ann", ["a", "b"])) as ann:
        assert await whoami(ann) == ("ann", {"a", "b", "system:authenticated"})
        with pytest.raises(Forbidden):
            await ann.list(Namespace)

    async def token():
        tokens = client.subresource(ServiceAccount, "robot", "token", namespace=namespace)
        return (await tokens.create(TokenRequest(spec=TokenRequestSpec()))).status.token, 600

    await client.create(ServiceAccount(metadata=ObjectMeta(name="robot", namespace=namespace)))
    name, _ = await whoami(proxied.derive(token=token))
    assert name == f"system:serviceaccount:{namespace}:robot"


async def test_a_caller_without_credentials_is_anonymous(plane, proxy):
    tls = ssl.create_default_context(cafile=plane.ca_file)
    claims = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
    async with (
        aiohttp.ClientSession(headers=claims) as session,
        session.get(f"{proxy.server}/api/v1/namespaces", ssl=tls) as response,
    ):
        assert response.status == 403
        assert "system:anonymous" in await response.text()


async def test_interceptions_take_turns_and_end(proxy, proxied, client, namespace):
    proxy.intercept(anything, hang, times=0)
    proxy.intercept(anything, lose_reply)
    end = proxy.intercept(anything, refuse(500), times=None)
    with pytest.raises(TransportError):
        await proxied.create(config_map("lost", namespace))
    for _ in range(2):
        with pytest.raises(ServerError, match="injected 500"):
            await proxied.create(config_map("refused", namespace))
    end()
    await proxied.create(config_map("made", namespace))
    assert [it.name for it in await client.list(ConfigMap, namespace=namespace)] == ["lost", "made"]


async def test_all_watches_can_lag_and_all_connections_break(proxy, proxied, namespace):
    async with proxied.watch(ConfigMap, namespace=namespace) as stream:
        proxy.pause_watches()
        await proxied.create(config_map("a", namespace))
        event = asyncio.ensure_future(anext(stream))
        assert not (await asyncio.wait([event], timeout=0.2))[0]
        proxy.resume_watches()
        assert (await event).object.name == "a"
        proxy.cut_connections()
        with pytest.raises(TransportError):
            await anext(stream)


async def test_it_may_end_before_its_clients(plane):
    async with AsyncExitStack() as later:
        async with FaultProxy(plane) as proxy:
            client = await later.enter_async_context(Client.connect(kubeconfig=proxy.kubeconfig))
            stream = await later.enter_async_context(client.watch(ConfigMap, namespace="none"))
            proxy.pause_watches()
            proxy.intercept(lambda request: request.method == "POST", hang)
            write = asyncio.create_task(client.create(config_map("a")))
            await eventually(lambda: proxy.requests[-1].method == "POST")
        for call in write, anext(stream), client.list(Namespace):
            with pytest.raises(TransportError):
                await call


@pytest.mark.parametrize(("size", "kept"), [(0, []), (2, ["/api", "/apis"])])
async def test_the_log_is_bounded(plane, size, kept):
    async with (
        FaultProxy(plane, log_size=size) as proxy,
        Client.connect(kubeconfig=proxy.kubeconfig) as client,
    ):
        for path in "/version", "/api", "/apis":
            await client.request("GET", path)
    assert [request.path for request in proxy.requests] == kept


async def test_mistakes_are_named(plane, proxy):
    for mistake, message in [
        (lambda: FaultProxy(plane, log_size=-1), "log_size"),
        (lambda: refuse(200), "400 to 599"),
        (lambda: proxy.intercept(anything, hang, -1), "negative"),
        (lambda: proxy.resume_watches("pods"), "no pause"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()


async def test_no_connection_outlives_it_whenever_it_ends(plane):
    async def watch(client):
        async with client.watch(Namespace) as stream:
            async for _ in stream:
                pass

    gc.collect()
    for turns in range(0, 40, 5):
        async with FaultProxy(plane) as proxy:
            port = int(proxy.server.rpartition(":")[2])
            async with Client.connect(kubeconfig=proxy.kubeconfig, qps=None) as client:
                await client.list(Namespace)
                calls = [watch(client), *(client.list(Namespace) for _ in range(4))]
                tasks = list(map(asyncio.create_task, calls))
                mute = socket.create_connection(("127.0.0.1", port))  # It never shakes hands.
                for _ in range(turns):
                    await asyncio.sleep(0)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            held = [*proxy._sockets._incoming, *proxy._sockets._outgoing]
        mute.close()
        assert held
        assert [each for each in held if each.fileno() >= 0] == []
    gc.collect()
