import asyncio
import math

import pytest

from pyinformer import Client
from pyinformer.api.core.v1 import Namespace, Pod
from pyinformer.api.meta.v1 import Status
from pyinformer.client import Conflict, NotFound, retry_on_conflict
from pyinformer.client.http.limits import ConnectionShare, Throttle
from pyinformer.testing import hang
from waiting import eventually


async def release_times(bucket, count):
    async def wait():
        await bucket.wait()
        return clock() - start

    clock = asyncio.get_running_loop().time
    start = clock()
    return await asyncio.gather(*(wait() for _ in range(count)))


@pytest.mark.looptime
async def test_a_burst_goes_at_once_and_the_rest_in_order_at_the_rate():
    assert await release_times(Throttle(2, 3), 6) == pytest.approx([0, 0, 0, 0.5, 1, 1.5])


@pytest.mark.looptime
async def test_idle_time_earns_no_more_than_the_burst():
    bucket = Throttle(1, 2)
    await release_times(bucket, 2)
    await asyncio.sleep(1000)
    assert await release_times(bucket, 4) == pytest.approx([0, 0, 1, 2])


@pytest.mark.looptime
async def test_a_cancelled_wait_gives_its_token_back():
    bucket = Throttle(0.1, 1)
    assert bucket.take_if_ready()
    assert not bucket.take_if_ready()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(bucket.wait(), 4)
    assert await release_times(bucket, 1) == pytest.approx([6])


@pytest.mark.parametrize(
    "option", [{"qps": 0}, {"qps": math.nan}, {"burst": 0}, {"timeout": 0}, {"timeout": math.inf}]
)
def test_senseless_limits_are_refused(option):
    with pytest.raises(ValueError, match="must be"):
        Client.connect(**option)


async def test_the_limit_holds_requests_but_not_watches_or_a_derived_client(proxy):
    async with Client.connect(kubeconfig=proxy.kubeconfig, qps=0.001, burst=2) as client:
        for _ in range(2):
            await client.get(Namespace, "default")
        held = asyncio.create_task(client.get(Namespace, "kube-system"))
        async with client.watch(Namespace, resource_version="0") as stream:
            await anext(stream)
        await client.derive().get(Namespace, "default")
        assert not held.done()
        held.cancel()
    assert not any("kube-system" in request.path for request in proxy.requests)


@pytest.mark.looptime(noop_cycles=1)
@pytest.mark.parametrize(
    ("error", "attempts", "expected"), [(Conflict, 8, 8), (Conflict, 1100, 1100), (NotFound, 8, 1)]
)
async def test_retry_on_conflict_gives_up(error, attempts, expected):
    calls = []

    async def attempt():
        calls.append(asyncio.get_running_loop().time())
        raise error(Status())

    with pytest.raises(error):
        await retry_on_conflict(attempt, attempts=attempts)
    assert len(set(calls)) == len(calls) == expected


@pytest.mark.looptime
async def test_namespaces_take_turns_at_the_limit():
    throttle, order = Throttle(1, 1), []

    async def request(namespace):
        await throttle.wait(namespace)
        order.append(namespace)

    await asyncio.gather(*map(request, "aaaaabbc"))
    assert "".join(order) == "aabcabaa"


async def test_a_namespace_whose_requests_hang_leaves_connections_to_the_others(proxy, proxied):
    def hanging():
        return sum("/namespaces/busy/" in request.path for request in proxy.requests)

    proxy.intercept(lambda request: "/namespaces/busy/" in request.path, hang, times=None)
    burst = [asyncio.create_task(proxied.list(Pod, namespace="busy")) for _ in range(150)]
    await eventually(lambda: hanging() == 100)
    assert await proxied.list(Pod, namespace="quiet") == []
    assert hanging() == 100
    burst.append(asyncio.create_task(proxied.derive().list(Pod, namespace="busy")))
    await eventually(lambda: hanging() == 101)
    for task in burst:
        task.cancel()
    await asyncio.wait(burst)
    assert not proxied.transport.share._by_namespace


async def test_a_freed_place_goes_to_the_next_namespace_that_has_room():
    share, served = ConnectionShare(), []
    assert all(share.try_acquire(namespace) for namespace in "abcd" * 100)
    assert not share.try_acquire("e")

    async def wait(namespace):
        await share.wait(namespace)
        served.append(namespace)

    waits = [asyncio.create_task(wait(namespace)) for namespace in "aeef"]
    await asyncio.sleep(0)
    for namespace in "bbba":
        share.release(namespace)
    await asyncio.gather(*waits)
    assert served == [*"efea"]
    assert not share.try_acquire("g")


@pytest.mark.parametrize("is_served_first", [False, True])
async def test_a_cancelled_wait_for_a_place_passes_it_on(is_served_first):
    share = ConnectionShare()
    assert all(share.try_acquire("a") for _ in range(100))
    first, second = (asyncio.create_task(share.wait("a")) for _ in range(2))
    await asyncio.sleep(0)
    steps = [first.cancel, lambda: share.release("a")]
    for step in steps[:: -1 if is_served_first else 1]:
        step()
    await asyncio.wait([first, second])
    assert (first.cancelled(), second.result(), share.try_acquire("a")) == (True, None, False)
