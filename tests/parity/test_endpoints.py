"""Endpoints and EndpointSlices, from pods and by mirroring."""

from functools import partial

import pytest

from admission import denial, refusing
from network_driver import two_zones
from network_objects import (
    AUTO,
    SERVICE_NAME,
    SLICE_MANAGER,
    TRIGGER_TIME,
    backend,
    manual_endpoints,
    offering,
    port,
    readiness,
    service,
    subset,
)
from pyinformer.api.discovery.v1 import EndpointSlice
from sandbox import becomes, stays
from side_by_side import Cases
from waiting import eventually
from workloads import controlled_by, with_metadata

CONTROLLERS = ["serviceaccount", "endpoint", "endpointslice", "endpointslicemirroring"]
FLAGS = ["--max-endpoints-per-slice=3", "--mirroring-max-endpoints-per-subset=3"]

HEADLESS = "service.kubernetes.io/headless"
SLICER = "endpoint-slice-controller"
EMPTY = "IPv4", "", ""

from_pods, hinting, mirroring = Cases(), Cases(), Cases()


@pytest.fixture
async def net(ns):
    async with two_zones(ns) as network:
        yield network


@pytest.mark.cases(from_pods)
async def test_from_pods(net, cases):
    await cases.run(net, net.ns)


@pytest.mark.cases(hinting)
async def test_hinting(net, cases):
    await cases.run(net, net.ns)


@pytest.mark.cases(mirroring)
async def test_mirroring(net, cases):
    await cases.run(net, net.ns)


def http(addresses, family="IPv4"):
    return family, "http:8080", addresses


@from_pods.add
async def every_field(net, ns):
    labels = {"tier": "front"}
    ports = [port(appProtocol="kubernetes.io/h2c")]
    web = await ns.create(service("web", {"labels": labels}, ports=ports))
    [placeholder] = await net.has_slices("web", EMPTY)
    empty = await net.has_subsets("web", {})
    for obj in placeholder, empty:
        created = web.metadata.to_dict()["creationTimestamp"]
        assert obj.metadata.annotations == {TRIGGER_TIME: created}

    [pod] = await net.add(backend("web-0", "10.1.0.1", hostname="zero", subdomain="web"))
    endpoints = await net.has_subsets("web", {"http:8080": "10.1.0.1"})
    [stored] = await net.has_slices("web", http("10.1.0.1"))
    target = {"kind": "Pod", "namespace": ns.name, "name": "web-0", "uid": pod.uid}
    where = {"hostname": "zero", "nodeName": "net-a", "targetRef": target}
    ports = [{"name": "http", "port": 8080, "protocol": "TCP", "appProtocol": "kubernetes.io/h2c"}]
    assert endpoints.to_dict()["subsets"] == [
        {"addresses": [{"ip": "10.1.0.1", **where}], "ports": ports}
    ]
    manager = {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}
    assert (endpoints.metadata.labels, await ns.owners(endpoints)) == (labels | manager, [])
    conditions = {"ready": True, "serving": True, "terminating": False}
    assert stored.to_dict()["endpoints"] == [
        {"addresses": ["10.1.0.1"], "conditions": conditions, "zone": "a", **where}
    ]
    assert stored.to_dict()["ports"] == ports
    assert stored.metadata.labels == {
        **labels,
        SERVICE_NAME: "web",
        SLICE_MANAGER: "endpointslice-controller.k8s.io",
    }
    assert (stored.uid, stored.name[:-5]) == (placeholder.uid, "web-")
    assert await ns.owners(stored) == controlled_by(web)

    await ns.patch(pod, status=readiness(False, "2021-02-03T04:05:06Z"))
    endpoints = await net.has_subsets("web", {"http:8080": "10.1.0.1?"})
    [stored] = await net.has_slices("web", http("10.1.0.1?"))
    for obj in endpoints, stored:
        assert obj.metadata.annotations == {TRIGGER_TIME: "2021-02-03T04:05:06Z"}
        await ns.patch(obj, metadata={"annotations": {"note": "mine"}})

    await ns.patch(web, metadata={"labels": {"tier": "back"}})
    for obj in endpoints, stored:

        async def read(obj=obj):
            metadata = (await ns.get(obj)).metadata
            return metadata.labels["tier"], metadata.annotations

        await becomes(read, ("back", {"note": "mine"}))


@from_pods.add
async def pods_come_and_go(net, ns):
    _, leaving, relabelled, ending, *_ = await net.add(
        service("life"),
        *(backend(f"life-{n}", f"10.2.0.{n}") for n in (1, 2, 3)),
        backend("life-pending", phase="Pending", ready=False),
        backend("life-done", "10.2.0.4", phase="Succeeded"),
        service("all", selector={"app": "life"}, publishNotReadyAddresses=True),
    )
    await net.has_slices("life", http("10.2.0.1 10.2.0.2 10.2.0.3"))
    await ns.delete(leaving)
    await ns.patch(relabelled, metadata={"labels": {"app": "other"}})
    await ns.patch(ending, status={"phase": "Failed", **readiness(False)})
    await net.has_subsets("life", {})
    await net.has_subsets("all", {"http:8080": "10.2.0.1"})
    for name, address in ("life", "10.2.0.1?"), ("all", "10.2.0.1"):
        [stored] = await net.has_slices(name, http(address))
        conditions = stored.endpoints[0].conditions
        assert (conditions.serving, conditions.terminating) == (True, True)
    await ns.delete(leaving, grace_period_seconds=0)
    await net.has_slices("life", EMPTY)
    await net.has_subsets("all", {})


@from_pods.add
async def named_ports(net, ns):
    sidecar = {**offering("side", admin=9001), "restartPolicy": "Always"}
    await net.add(
        backend("named-1", "10.3.0.1", containers=[offering(web=81, admin=9000)]),
        backend("named-2", "10.3.0.2", containers=[offering(web=81)], initContainers=[sidecar]),
        backend("named-3", "10.3.0.3", initContainers=[offering("init", web=83)]),
        service("named", ports=[port("a", "web"), port("b", "admin", 90)]),
    )
    await net.has_subsets(
        "named", {"a:81": "10.3.0.1 10.3.0.2", "b:9000": "10.3.0.1", "b:9001": "10.3.0.2"}
    )
    await net.has_slices(
        "named",
        ("IPv4", "a:81,b:9000", "10.3.0.1"),
        ("IPv4", "a:81,b:9001", "10.3.0.2"),
        ("IPv4", "", "10.3.0.3"),
    )


@from_pods.add
async def dual_stack(net, ns):
    *_, dual = await net.add(
        backend("dual-1", "10.4.0.1", "fd00:4:0::01"),
        backend("dual-2", "10.4.0.2"),
        service("dual", ipFamilyPolicy="RequireDualStack", ipFamilies=["IPv6", "IPv4"]),
    )
    await net.has_subsets("dual", {"http:8080": "fd00:4::1"})
    await net.has_slices("dual", http("10.4.0.1 10.4.0.2"), http("fd00:4::1", "IPv6"))
    single = {"ipFamilies": ["IPv6"], "clusterIPs": [dual.spec.cluster_ip]}
    await ns.patch(dual, spec={"ipFamilyPolicy": "SingleStack", **single})
    await net.has_slices("dual", http("fd00:4::1", "IPv6"))


@from_pods.add
async def headless_and_unmanaged(net, ns):
    await net.add(
        service("alias", type="ExternalName", externalName="example.com"),
        service("bare", selector=None),
        backend("head-1", "10.5.0.1", hostname="one", subdomain="elsewhere"),
        service("head", clusterIP="None", ports=[]),
    )
    endpoints = await net.has_subsets("head", {"": "10.5.0.1"})
    [stored] = await net.has_slices("head", ("IPv4", "", "10.5.0.1"))
    assert endpoints.metadata.labels[HEADLESS] == stored.metadata.labels[HEADLESS] == ""
    assert (endpoints.subsets[0].addresses[0].hostname, stored.endpoints[0].hostname) == ("", None)
    for name in "alias", "bare":
        await stays(partial(net.endpoints, name), None)
        assert not await net.slices(name)


@from_pods.add
async def few_slices_are_rewritten(net, ns):
    pods = await net.add(*(backend(f"many-{n}", f"10.6.0.{n}") for n in range(1, 8)))

    def sizes(slices):
        return sorted(len(each.endpoints) for each in slices)

    await ns.create(service("many"))
    await net.slices_show("many", lambda slices: sum(sizes(slices)), 7)
    before = await net.slices_show("many", sizes, [1, 3, 3])
    full = max(before, key=lambda each: len(each.endpoints))
    victim = next(pod for pod in pods if pod.name == full.endpoints[0].target_ref.name)
    await ns.delete(victim, grace_period_seconds=0)
    await net.slices_show("many", sizes, [1, 2, 3])
    await net.add(backend("many-8", "10.6.0.8"))
    after = await net.slices_show("many", sizes, [1, 3, 3])
    assert [each.name for each in after if each not in before] == [full.name]


@from_pods.add
async def damage_is_repaired(net, ns):
    _, old = await net.add(backend("fix-1", "10.7.0.1"), service("fix"))
    await ns.delete(await net.has_subsets("fix", {"http:8080": "10.7.0.1"}))
    await net.has_subsets("fix", {"http:8080": "10.7.0.1"})
    [stored] = await net.has_slices("fix", http("10.7.0.1"))
    await ns.patch(stored, endpoints=[{"addresses": ["10.7.9.9"]}])
    await net.has_slices("fix", http("10.7.0.1"))
    theirs = {"name": "theirs", "labels": {SERVICE_NAME: "fix", SLICE_MANAGER: "someone-else"}}
    await ns.create(EndpointSlice.from_dict({"metadata": theirs, "addressType": "IPv4"}))

    await ns.delete(old)
    new = await ns.create(service("fix"))

    def owners(slices):
        return sorted([owner.uid for owner in each.metadata.owner_references] for each in slices)

    await net.slices_show("fix", owners, [[], [new.uid]])


@from_pods.add
async def a_pod_waits_for_its_node(net, ns):
    _, lost, _ = await net.add(
        backend("lost-1", "10.8.0.1", node="net-late"),
        service("lost"),
        service("eager", selector={"app": "lost"}, publishNotReadyAddresses=True),
    )
    await net.has_slices("eager", http("10.8.0.1"))
    await net.has_subsets("lost", {"http:8080": "10.8.0.1"})
    key = f"{ns.name}/lost"
    message = (
        f"Error updating Endpoint Slices for Service {key}: "
        f"skipping Pod lost-1 for Service {key}: Node net-late Not Found"
    )
    await ns.has_event(lost, SLICER, "Warning", "FailedToUpdateEndpointSlices", message)
    await net.has_slices("lost", EMPTY)
    await net.add_node("net-late", "c")
    await net.has_hints("lost", "c>")


@hinting.add
async def traffic_distribution(net, ns):
    near, *_ = await net.add(
        service("near", trafficDistribution="PreferClose"),
        backend("near-1", "10.1.0.1"),
        backend("near-2", "10.1.0.2", node="net-b"),
        backend("near-3", "10.1.0.3", ready=False),
    )
    await net.has_hints("near", "a> a>a b>b")
    for distribution, hints in [
        ("PreferSameNode", "a> a>a,net-a b>b,net-b"),
        ("PreferSameZone", "a> a>a b>b"),
        (None, "a> a> b>"),
    ]:
        await ns.patch(near, spec={"trafficDistribution": distribution})
        await net.has_hints("near", hints)


@hinting.add
async def automatic_hints(net, ns):
    async def says(type, state, message):
        reason = f"TopologyAwareHints{state}"
        await ns.has_event(auto, SLICER, type, reason, f"{message}, addressType: IPv4")

    _, auto = await net.add(
        backend("auto-1", "10.2.0.1"),
        service("auto", {"annotations": AUTO}, trafficDistribution="PreferSameNode"),
    )
    await says("Warning", "Disabled", "Insufficient number of endpoints (1 endpoints, 2 zones)")
    await net.has_hints("auto", "a>")
    await net.add(backend("auto-2", "10.2.0.2"))
    await net.has_hints("auto", "a>a a>b")
    await says("Normal", "Enabled", "Topology Aware Hints has been enabled")
    await net.add(backend("auto-3", "10.2.0.3"))
    await net.has_hints("auto", "a> a> a>")
    await says(
        "Warning",
        "Disabled",
        "Unable to allocate minimum required endpoints to each zone "
        "without exceeding overload threshold (3 endpoints, 2 zones)",
    )
    await net.add(backend("auto-4", "10.2.0.4", node="net-b"))
    await net.has_hints("auto", "a>a a>a a>b b>b")
    await ns.patch(auto, metadata={"annotations": dict.fromkeys(AUTO)})
    await net.has_hints("auto", "a>a,net-a a>a,net-a a>a,net-a b>b,net-b")
    await says("Warning", "Disabled", "Topology Aware Hints has been disabled")


async def test_automatic_hints_follow_the_nodes(net):
    pods = [backend(f"web-{n}", f"10.1.0.{n}") for n in (1, 2)]
    await net.add(*pods, service("web", {"annotations": AUTO}))
    await net.has_hints("web", "a>a a>b")
    await net.add_node("net-c", "c")
    await net.has_hints("web", "a> a>")


@mirroring.add
async def every_mirrored_field(net, ns):
    where = {"hostname": "db", "nodeName": "net-a", "targetRef": {"kind": "Machine", "name": "m"}}
    listed = {**subset([], sql=5432), "addresses": [{"ip": "10.1.0.1", **where}]}
    annotations = {"note": "kept", TRIGGER_TIME: "2020-01-01T00:00:00Z"}
    endpoints, _ = await net.add(
        manual_endpoints("db", listed, labels={"tier": "data"}, annotations=annotations),
        service("db", selector=None),
    )
    [stored] = await net.has_slices("db", ("IPv4", "sql:5432", "10.1.0.1"))
    assert stored.to_dict()["endpoints"] == [
        {"addresses": ["10.1.0.1"], "conditions": {"ready": True}, **where}
    ]
    assert stored.metadata.labels == {
        "tier": "data",
        SERVICE_NAME: "db",
        SLICE_MANAGER: "endpointslicemirroring-controller.k8s.io",
    }
    assert stored.metadata.annotations == {"note": "kept"}
    assert await ns.owners(stored) == controlled_by(endpoints)

    await ns.patch(endpoints, metadata={"annotations": {"note": "changed"}})
    await net.slices_show("db", lambda s: s[0].metadata.annotations, {"note": "changed"})
    await ns.patch(endpoints, subsets=[subset(["10.1.0.2", "fd00::2"], ["10.1.0.3"], sql=1)])
    after = await net.has_slices(
        "db", ("IPv4", "sql:1", "10.1.0.2 10.1.0.3?"), ("IPv6", "sql:1", "fd00::2")
    )
    assert stored.uid in [each.uid for each in after]
    await ns.delete(endpoints)
    await net.has_slices("db")


@mirroring.add
async def subsets_are_regrouped_and_limited(net, ns):
    many = subset(["10.2.0.4", "10.2.0.3"], ["10.2.0.2", "10.2.0.1"], c=3)
    _, endpoints = await net.add(
        service("big", selector=None),
        manual_endpoints("big", subset(["10.2.1.1"], a=1), subset(["10.2.1.1"], b=2), many),
    )
    await net.has_slices(
        "big", ("IPv4", "a:1,b:2", "10.2.1.1"), ("IPv4", "c:3", "10.2.0.1? 10.2.0.3 10.2.0.4")
    )
    await ns.has_event(
        endpoints,
        "endpoint-slice-mirroring-controller",
        "Warning",
        "TooManyAddressesToMirror",
        "A max of 3 addresses can be mirrored to EndpointSlices per Endpoints subset. "
        "1 addresses were skipped",
    )


@mirroring.add
async def mirroring_ends(net, ns):
    skip = {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}}
    lock = {"annotations": {"control-plane.alpha.kubernetes.io/leader": "{}"}}
    for name, end, left in [
        ("skip", lambda _, endpoints: ns.patch(endpoints, metadata=skip), []),
        ("lock", lambda _, endpoints: ns.patch(endpoints, metadata=lock), []),
        ("gone", lambda svc, _: ns.delete(svc), []),
        ("picky", lambda svc, _: ns.patch(svc, spec={"selector": {"app": "none"}}), [EMPTY]),
    ]:
        pair = await net.add(
            service(name, selector=None), manual_endpoints(name, subset(["10.3.0.1"], http=8080))
        )
        await net.has_slices(name, http("10.3.0.1"))
        await end(*pair)
        await net.has_slices(name, *left)


async def test_refused_writes_are_reported_and_retried(net):
    ns = net.ns
    [_, web] = await net.add(backend("web-1", "10.1.0.1"), service())
    endpoints = await net.has_subsets("web", {"http:8080": "10.1.0.1"})
    [stored] = await net.has_slices("web", http("10.1.0.1"))

    def refusing_updates(obj):
        probe = partial(ns.client.replace, with_metadata(obj, labels={"a": "b"}), dry_run=True)
        return refusing(ns, "UPDATE", type(obj), probe)

    async def reported(obj, reason):
        events = await ns.events(obj)
        return any(event[2] == reason and denial(ns) in event[3] for event in events)

    async with refusing_updates(endpoints):
        await ns.patch(web, spec={"ports": [port(target=1)]})
        await eventually(partial(reported, endpoints, "FailedToUpdateEndpoint"))
    await net.has_subsets("web", {"http:1": "10.1.0.1"})
    [stored] = await net.has_slices("web", ("IPv4", "http:1", "10.1.0.1"))
    async with refusing_updates(stored):
        await ns.patch(web, spec={"ports": [port(target=2)]})
        await eventually(partial(reported, web, "FailedToUpdateEndpointSlices"))
    await net.has_slices("web", ("IPv4", "http:2", "10.1.0.1"))
