"""Two real API servers behind a TCP balancer, of which one freezes or cannot be reached."""

import asyncio
import math
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from yarl import URL

from balancer import DROP, HANG, balancing, second_server
from informing import synced
from objects import config_map
from pyinformer import Client, Manager
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.client import RequestTimeout, TransportError, reading
from pyinformer.client.http import connection, dialing, health_check, pool, subpool
from pyinformer.runtime import LeaderElection
from waiting import eventually


@pytest.fixture(scope="module")
def second(plane):
    with second_server(plane) as server:
        yield server


@pytest.fixture
def through(plane):
    """Opens a balancer and a client behind it. A request that is held fails in 20 seconds."""

    @asynccontextmanager
    async def through(*servers, timeout=20):
        options = {"kubeconfig": plane.kubeconfig, "qps": None, "timeout": timeout}
        async with (
            balancing(*servers) as balancer,
            Client.connect(server=balancer.server, **options) as client,
        ):
            yield balancer, client

    return through


@pytest.fixture
def quick_checks(monkeypatch):
    monkeypatch.setattr(pool, "_SWEEP_SECONDS", 0.25)
    monkeypatch.setattr(subpool, "_PING_SECONDS", 0.5)
    monkeypatch.setattr(health_check, "_GRACE_SECONDS", 1)


async def create_many(client, namespace, count, prefix="c"):
    await asyncio.gather(
        *(client.create(config_map(f"{prefix}{n}", namespace)) for n in range(count))
    )


async def fill_pool(client, count):
    """Leaves that many idle connections. A watch is the one request that holds its connection."""
    query = {"watch": "true", "timeoutSeconds": 1, "fieldSelector": "metadata.name=absent"}
    watches = (client.request("GET", "/api/v1/namespaces", query=query) for _ in range(count))
    await asyncio.gather(*watches)


def watches_of(client):
    connections = client.transport.connections.watches._connections
    return [each for each in connections if each.awaited and each.awaited.status]


async def lose_trust():
    await asyncio.sleep(health_check.TRUSTED_SECONDS + 0.05)


@pytest.mark.parametrize("fault", [HANG, DROP])
async def test_writes_get_past_connections_that_never_open(through, plane, namespace, fault):
    async with through(fault, plane.server, fault) as (_, client):
        await create_many(client, namespace, 60)
        assert len(await client.list(ConfigMap, namespace=namespace)) == 60


async def test_a_server_that_froze_before_it_had_connections(through, plane, second, namespace):
    async with through(second.server, plane.server) as (_, client):
        with second.frozen():
            async with synced(client, ConfigMap, namespace) as informer:
                await create_many(client, namespace, 30)
                await eventually(lambda: len(informer.store.list()) == 30)


@pytest.mark.parametrize("fault", [HANG, DROP])
async def test_a_write_that_got_no_connection_is_known_not_to_be_applied(through, namespace, fault):
    async with through(fault, timeout=1 if fault == HANG else 20) as (balancer, client):
        with pytest.raises(TransportError, match=r"cannot connect to 127\.0\.0\.1") as raised:
            await client.create(config_map("a", namespace))
    assert isinstance(raised.value, RequestTimeout) == (fault == HANG)
    assert not raised.value.outcome_unknown
    assert len(balancer.routed) < 10


async def test_a_name_s_other_address_is_tried_when_the_first_is_frozen(plane, second, monkeypatch):
    async def resolve(host, port):
        ports = URL(second.server).port, URL(plane.server).port
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", each)) for each in ports]

    monkeypatch.setattr(dialing, "addresses_of", resolve)
    async with Client.connect(kubeconfig=plane.kubeconfig, timeout=20) as client:
        with second.frozen():
            assert (await client.get(Namespace, "default")).name == "default"


async def test_the_server_answers_a_ping_and_keeps_the_connection(through, plane):
    async with through(plane.server) as (_, client):
        await client.get(Namespace, "default")
        [pooled] = client.transport.connections.requests._connections
        await health_check.ping(pooled, "Host: test\r\n")
        assert pooled.is_open
        assert pooled.is_direct


async def test_a_proxy_that_ends_tls_gets_no_ping(proxy, proxied):
    await proxied.get(Namespace, "default")
    await lose_trust()
    await proxied.get(Namespace, "default")
    assert [request.method for request in proxy.requests] == ["GET", "GET"]


async def test_no_write_goes_to_idle_connections_of_a_frozen_server(
    through, plane, second, namespace
):
    async with through(second.server) as (balancer, client):
        await fill_pool(client, 10)
        balancer.route_to(second.server, plane.server)
        with second.frozen():
            await lose_trust()
            await client.create(config_map("first", namespace))
            await create_many(client, namespace, 30)
        assert len(await client.list(ConfigMap, namespace=namespace)) == 31


async def test_reads_move_on_from_a_server_that_froze_a_moment_ago(through, plane, second):
    async with through(second.server) as (balancer, client):
        await fill_pool(client, 10)
        balancer.route_to(second.server, plane.server)
        with second.frozen():
            found = await asyncio.gather(*(client.get(Namespace, "default") for _ in range(5)))
    assert [each.name for each in found] == ["default"] * 5


async def test_a_write_that_a_frozen_server_may_have_is_given_up_and_not_repeated(
    through, plane, second, client, namespace, quick_checks, monkeypatch
):
    monkeypatch.setattr(connection.Response, "patience", 1)
    monkeypatch.setattr(subpool, "TRUSTED_SECONDS", 60)
    async with through(second.server) as (balancer, balanced):
        await fill_pool(balanced, 3)
        balancer.route_to(plane.server)
        with second.frozen():
            with pytest.raises(TransportError, match="frozen") as raised:
                await balanced.create(config_map("lost", namespace))
            assert raised.value.outcome_unknown
            await balanced.create(config_map("next", namespace))
            assert [each.name for each in await client.list(ConfigMap, namespace=namespace)] == [
                "next"
            ]


@pytest.mark.parametrize("sign", ["an idle connection", "another watch"])
async def test_an_informer_leaves_a_frozen_server_long_before_its_watch_would_end(
    through, plane, second, client, namespace, quick_checks, monkeypatch, sign
):
    async with through(second.server) as (balancer, balanced), AsyncExitStack() as stack:
        watching = synced(balanced, ConfigMap, namespace, watch_timeout=3600)
        informer = await stack.enter_async_context(watching)
        await client.create(config_map("before", namespace))
        await eventually(informer.store.list)
        if sign == "another watch":
            monkeypatch.setattr(subpool, "_PING_SECONDS", math.inf)
            monkeypatch.setattr(reading, "_SILENCE_FACTOR", 100)
            other = synced(balanced, Lease, namespace, watch_timeout=2, streaming=False)
            await stack.enter_async_context(other)
            await eventually(lambda: len(watches_of(balanced)) == 2)
        else:
            await balanced.get(Namespace, "default")
        balancer.route_to(second.server, plane.server)
        with second.frozen():
            await client.create(config_map("after", namespace))
            await eventually(lambda: len(informer.store.list()) == 2)


async def test_a_watch_that_nobody_would_resume_is_not_cut_for_another_server_s_fault(
    through, plane, second, client, namespace, quick_checks
):
    async with through(second.server) as (balancer, balanced):
        version = (await balanced.list(ConfigMap, namespace=namespace)).resource_version
        [pooled] = balanced.transport.connections.requests._connections
        balancer.route_to(plane.server)
        async with balanced.watch(
            ConfigMap, namespace=namespace, resource_version=version
        ) as watch:
            event = asyncio.ensure_future(anext(watch))
            with second.frozen():
                await pooled.lost.wait()
            created = await client.create(config_map("a", namespace))
            assert await event == ("ADDED", created)


async def test_a_leader_keeps_its_lease_when_its_server_freezes(
    through, plane, second, client, namespace
):
    async def renewed_at():
        return (await client.get(Lease, "lock", namespace=namespace)).spec.renew_time

    async def renews():
        before = await renewed_at()

        async def has_renewed():
            return await renewed_at() != before

        await eventually(has_renewed)

    election = LeaderElection("lock", namespace=namespace, retry_period=1.1)
    async with (
        through(second.server) as (balancer, balanced),
        Manager("test").running(balanced, leader_election=election),
    ):
        await eventually(lambda: client.list(Lease, namespace=namespace))
        await renews()
        balancer.route_to(second.server, second.server, plane.server)
        with second.frozen():
            await renews()
            await renews()
