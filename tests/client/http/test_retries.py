import asyncio

import pytest
from msgspec.structs import replace

from objects import config_map
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.client import RequestTimeout, ServerError, TooManyRequests, TransportError
from pyinformer.testing import hang, lose_reply, refuse
from waiting import eventually

READS = {
    "get": lambda client, ns: client.get(ConfigMap, "a", namespace=ns),
    "list": lambda client, ns: client.list(ConfigMap, namespace=ns),
}
WRITES = {
    "create": lambda client, ns: client.create(config_map("b", ns)),
    "replace": lambda client, ns: client.replace(config_map("a", ns, n="2")),
    "patch": lambda client, ns: client.patch(ConfigMap, "a", {"data": {"n": "2"}}, namespace=ns),
    "apply": lambda client, ns: client.apply(config_map("a", ns, n="2"), field_manager="m"),
    "delete": lambda client, ns: client.delete(ConfigMap, "a", namespace=ns),
    "delete_collection": lambda client, ns: client.delete_collection(ConfigMap, namespace=ns),
}


def anything(request):
    return True


@pytest.fixture
async def existing(client, namespace):
    return await client.create(config_map("a", namespace))


@pytest.mark.parametrize("verb", READS | WRITES)
async def test_every_verb_is_sent_again_after_a_429(proxy, proxied, existing, verb):
    proxy.intercept(anything, refuse(429, retry_after=0), times=2)
    await (READS | WRITES)[verb](proxied, existing.namespace)
    first, *others = [(r.method, r.path, r.query, r.body) for r in proxy.requests]
    assert others == [first, first]


@pytest.mark.parametrize(
    "refusal", [refuse(429, retry_after=1), refuse(503, details={"retryAfterSeconds": 1})]
)
async def test_the_delay_is_honoured(proxy, proxied, refusal):
    proxy.intercept(anything, refusal)
    await proxied.get(Namespace, "default")
    first, second = proxy.requests
    assert second.at - first.at >= 0.99


@pytest.mark.parametrize("verb", READS)
async def test_a_read_is_sent_again_after_a_5xx_with_retry_after(proxy, proxied, existing, verb):
    proxy.intercept(anything, refuse(503, retry_after=0))
    assert await READS[verb](proxied, existing.namespace) in (existing, [existing])
    assert len(proxy.requests) == 2


@pytest.mark.parametrize("verb", WRITES)
async def test_a_write_is_not_sent_again_after_a_5xx(proxy, proxied, namespace, verb):
    proxy.intercept(anything, refuse(504, retry_after=0))
    with pytest.raises(ServerError) as raised:
        await WRITES[verb](proxied, namespace)
    assert raised.value.outcome_unknown
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("verb", WRITES)
async def test_a_write_is_not_sent_again_after_a_lost_reply(client, proxy, proxied, existing, verb):
    before = await proxied.list(ConfigMap, namespace=existing.namespace)  # Pools a connection.
    proxy.intercept(anything, lose_reply)
    with pytest.raises(TransportError) as raised:
        await WRITES[verb](proxied, existing.namespace)
    assert raised.value.outcome_unknown
    assert len(proxy.requests) == 2
    assert await client.list(ConfigMap, namespace=existing.namespace) != before


async def test_a_read_outlasts_a_pooled_connection_that_breaks(proxy, proxied):
    before = await proxied.get(Namespace, "default")
    proxy.intercept(anything, lose_reply)
    assert await proxied.get(Namespace, "default") == before


async def stale_connections(proxy, client, fault):
    """Pools ten connections, on each of which any further request meets `fault`."""
    together = asyncio.Barrier(10)

    async def held(proxy, request):
        await together.wait()
        return await proxy.forward(request)

    proxy.intercept(anything, held, times=10)
    await asyncio.gather(*(client.request("GET", "/version") for _ in range(10)))
    stale = [request._http.transport for request in proxy.requests]
    assert len(set(stale)) == 10
    proxy.intercept(lambda request: request._http.transport in stale, fault, times=None)


async def test_a_read_outlasts_ten_stale_connections(proxy, proxied):
    await stale_connections(proxy, proxied, lose_reply)
    assert (await proxied.get(Namespace, "default")).name == "default"
    assert len(proxy.requests) == 12


async def test_a_read_outlasts_ten_silent_connections(proxy, proxied):
    await stale_connections(proxy, proxied, hang)
    assert (await proxied.get(Namespace, "default")).name == "default"
    assert len(proxy.requests) == 12


@pytest.mark.parametrize("fault", [hang, lose_reply, refuse(429), refuse(503)])
async def test_a_slow_read_is_not_lost_to_the_failure_of_its_copy(proxy, fault):
    copied = asyncio.Event()

    async def slow(proxy, request):
        await copied.wait()
        await asyncio.sleep(0.1)
        return await proxy.forward(request)

    async def failing(proxy, request):
        copied.set()
        return await fault(proxy, request)

    async with Client.connect(kubeconfig=proxy.kubeconfig) as client:
        await client.get(Namespace, "default")
        proxy.intercept(anything, slow)
        proxy.intercept(anything, failing)
        assert (await client.get(Namespace, "default")).name == "default"
    assert len(proxy.requests) == 3


async def test_of_many_slow_reads_one_at_a_time_has_a_copy(proxy, proxied):
    await stale_connections(proxy, proxied, hang)
    proxy.intercept(anything, hang, times=None)
    hurried = Client.over(replace(proxied.transport, timeout=1.5))
    reads = (hurried.get(Namespace, "default") for _ in range(10))
    errors = await asyncio.gather(*reads, return_exceptions=True)
    assert {type(error) for error in errors} == {RequestTimeout}
    assert len(proxy.requests) <= 10 + 10 + 2


async def test_a_read_too_hurried_for_a_copy_still_clears_the_silent_connections(proxy, proxied):
    await stale_connections(proxy, proxied, hang)
    hurried = Client.over(replace(proxied.transport, timeout=0.1))
    with pytest.raises(RequestTimeout):
        await hurried.get(Namespace, "default")
    assert (await proxied.get(Namespace, "default")).name == "default"


@pytest.mark.parametrize(
    ("code", "delay", "attempts"), [(429, None, 1), (500, None, 1), (429, 3600, 1), (429, 0, 10)]
)
async def test_when_retries_end(proxy, proxied, code, delay, attempts):
    proxy.intercept(anything, refuse(code, retry_after=delay), times=None)
    with pytest.raises(TooManyRequests if code == 429 else ServerError) as raised:
        await proxied.get(Namespace, "default")
    assert raised.value.retry_after == delay
    assert len(proxy.requests) == attempts


async def test_a_pooled_connection_that_falls_silent_times_out_and_is_dropped(proxy, namespace):
    connections = []

    def note(request):
        connections.append(request._http.transport)
        return request.method == "POST"

    proxy.intercept(note, hang, times=None)
    async with Client.connect(kubeconfig=proxy.kubeconfig, timeout=2) as client:
        await client.get(Namespace, namespace)
        with pytest.raises(RequestTimeout) as raised:
            await client.create(config_map("a", namespace))
        await client.get(Namespace, namespace)
    assert raised.value.outcome_unknown
    assert connections[0] is connections[1] is not connections[2]
    assert [request.query["timeout"] for request in proxy.requests] == ["2000ms"] * 3


async def test_a_watch_that_gets_no_answer_times_out(proxy):
    proxy.intercept(anything, hang)
    async with Client.connect(kubeconfig=proxy.kubeconfig, timeout=0.2) as client:
        with pytest.raises(RequestTimeout):
            await client.watch(Namespace, resource_version="0").__aenter__()


async def test_a_cancelled_write_is_reported_as_such(proxy, proxied, namespace):
    writes = []
    proxy.intercept(anything, hang)
    task = asyncio.create_task(
        WRITES["create"](proxied.with_hooks(observer=writes.append), namespace)
    )
    await eventually(lambda: proxy.requests)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert [type(write.error) for write in writes] == [asyncio.CancelledError]
