"""Each manager finds nothing to change in the endpoints that the other has settled."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from network_driver import Network, two_zones
from network_objects import AUTO, backend, manual_endpoints, offering, port, service, subset
from pyinformer.api.core.v1 import Endpoints, Namespace, ServiceAccount
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.meta.v1 import ObjectMeta
from sandbox import Sandbox, becomes
from waiting import eventually

CONTROLLERS = ["endpoint", "endpointslice", "endpointslicemirroring"]
FLAGS = ["--max-endpoints-per-slice=3"]

WEB = {"app": "web"}
SERVICES = [
    service("web", {"labels": {"tier": "front"}}),
    service("named", selector=WEB, ports=[port("z", "z"), port("a", 1, 81)]),
    service("dual", selector=WEB, ipFamilyPolicy="RequireDualStack"),
    service("head", selector=WEB, clusterIP="None"),
    service("portless", selector=WEB, clusterIP="None", ports=[]),
    service("all", selector=WEB, publishNotReadyAddresses=True),
    service("near", selector=WEB, trafficDistribution="PreferSameNode"),
    service("auto", {"annotations": AUTO}, selector=WEB),
]


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """Stands down, since the scenario stops its managers and checks each itself."""


async def populate(net):
    pods = [
        backend(
            f"web-{n}",
            f"10.1.0.{n + 7}",
            f"fd00:1::{n}",
            ready=n != 2,
            node="net-b" if n == 3 else "net-a",
            containers=[offering(z=90 + n % 2)],
            hostname=f"h{n}",
            subdomain="head",
        )
        for n in range(1, 10)
    ]
    manual = subset(["10.2.0.1", "fd00:2::1"], ["10.2.0.2"], z=1, a=2)
    await net.add(*pods, manual_endpoints("manual", manual, annotations={"note": "x"}))
    await net.add(*SERVICES, service("empty"), service("manual", selector=None))
    await settled(net, running=9, terminating=0)
    await net.ns.delete(pods[3])
    await net.ns.delete(pods[0], grace_period_seconds=0)
    await settled(net, running=7, terminating=1)

    def served(slices):
        return Counter(e.hints.for_zones[0].name for s in slices for e in s.endpoints if e.hints)

    await net.slices_show("auto", served, {"a": 3, "b": 3})
    await net.slices_show("manual", len, 2)
    await net.slices_show("empty", len, 1)
    await net.has_subsets("empty", {})


async def settled(net, running, terminating):
    def count(slices):
        return Counter(e.conditions.terminating for each in slices for e in each.endpoints)

    async def addresses(name):
        subsets = endpoints.subsets if (endpoints := await net.endpoints(name)) else ()
        return len({a.ip for s in subsets for a in (*s.addresses, *s.not_ready_addresses)})

    for name in (each.name for each in SERVICES):
        states = [False] * running + [True] * terminating
        await net.slices_show(name, count, Counter(states * (2 if name == "dual" else 1)))
        await becomes(partial(addresses, name), len(states) if name == "all" else running)


async def contents(ns):
    """Every object, version and all, but for what the Go binary rewrites to no effect.

    It has its own order of ports and subsets. It also deals out the endpoints of slices without
    ports anew at each sync, even if it wrote them itself.
    """

    def unordered(s):
        return frozenset(s.addresses), frozenset(s.not_ready_addresses), frozenset(s.ports)

    subsets = {
        each.name: set(map(unordered, each.subsets)) if each.name == "named" else each
        for each in await ns.list(Endpoints)
    }
    slices = await ns.list(EndpointSlice)
    portless = [each for each in slices if each.name.startswith("portless-")]
    dealt = Counter(endpoint for each in portless for endpoint in each.endpoints)
    return subsets, [each.name if each in portless else each for each in slices], dealt


async def dealt_in_full(net):
    """The endpoints of the slices without ports, unless a deal is under way."""
    dealt = {endpoint for each in await net.slices("portless") for endpoint in each.endpoints}
    return list(dealt) if len(dealt) == 8 else None


async def finish_dealing(net, endpoints):
    """Completes the deal of the slices without ports, if the Go binary was stopped in one.

    It repeats a sync up to seconds after all looks settled, so no wait rules that out.
    """
    await asyncio.sleep(1)  # Its last write may still be on its way.
    slices = await net.slices("portless")
    if Counter(endpoint for each in slices for endpoint in each.endpoints) != Counter(endpoints):
        for n, each in enumerate(slices):
            await net.ns.client.replace(each.replace(endpoints=endpoints[n :: len(slices)]))


async def sandbox(client, plane, name):
    await client.create(Namespace(metadata=ObjectMeta(name=name)))
    ns = Sandbox(client, name, plane, None)
    await ns.create(ServiceAccount(metadata=ObjectMeta(name="default")))
    return ns


async def test_there_and_back(client, plane, managers):
    running = None

    async def stop():
        assert not running.take_problems()
        await managers.stop()

    async def take_over(implementation):
        """Returns when it has done what was waiting at the end of its lists."""
        nonlocal running
        last = Network(await sandbox(client, plane, f"zz-{implementation}-{bool(running):d}"))
        lock = {"control-plane.alpha.kubernetes.io/leader": "{}"}
        await last.add(
            service("new"),
            service("manual", selector=None),
            manual_endpoints("manual", subset(["10.3.0.1"], a=1)),
            manual_endpoints("lock", annotations=lock),
            manual_endpoints("orphan"),
        )
        running = await managers.switch_to(implementation, CONTROLLERS, FLAGS)
        await last.has_subsets("new", {})
        await last.has_slices("new", ("IPv4", "", ""))
        await last.has_slices("manual", ("IPv4", "a:1", "10.3.0.1"))
        await last.has_subsets("orphan", None)
        assert await last.endpoints("lock")

    await managers.stop()
    by_go, by_kcm = [await sandbox(client, plane, name) for name in ("by-go", "by-kcm")]
    async with two_zones(by_go, by_kcm) as net:
        await take_over("go")
        await populate(net)
        portless = await eventually(partial(dealt_in_full, net))
        await stop()
        await finish_dealing(net, portless)

        await take_over("kcm")
        await populate(Network(by_kcm))
        assert running.writes(by_go.name) == []

        before = await contents(by_kcm)
        await stop()
        await take_over("go")
        await asyncio.sleep(1)
        await becomes(partial(contents, by_kcm), before)
        sent = Counter(write[1:] for write in running.writes(by_kcm.name) if write[2] != "events")
        assert sent.keys() <= {("update", "endpoints"), ("update", "endpointslices")}
        assert sent["update", "endpoints"] <= 1
        assert not running.take_problems()
