"""What the endpoint, slice, mirroring and ServiceCIDR controllers decide."""

import itertools
import random
from collections import Counter

import pytest

from kcm_controllers.network import backends, subsets
from kcm_controllers.network.addresses import Address, Port, canonical_ip
from kcm_controllers.network.backends import TriggerTimes
from kcm_controllers.network.endpoint import next_endpoints
from kcm_controllers.network.endpointslice import hints
from kcm_controllers.network.endpointslice.plan import ClusterInfo, plan
from kcm_controllers.network.endpointslicemirroring import mirror
from kcm_controllers.network.servicecidr import is_needed
from network_objects import (
    AUTO,
    backend,
    hints_in_brief,
    manual_endpoints,
    offering,
    port,
    readiness,
    service,
    slices_in_brief,
    subset,
    subsets_in_brief,
    zoned_node,
)
from pyinformer.api.networking.v1 import IPAddress, ServiceCIDR
from workloads import with_metadata

PAST = "2020-01-01T00:00:00Z"
DELETED = {"metadata": {"deletionTimestamp": PAST}}
OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity"
NODES = {zone: zoned_node(zone, zone) for zone in "abc"} | {"x": zoned_node("x", "")}
HALVES = {"a": 0.5, "b": 0.5}


def web(metadata=None, **spec):
    identity = {"namespace": "ns", "uid": "web", "creationTimestamp": PAST}
    return service("web", identity | (metadata or {}), clusterIP="10.96.0.9", **spec)


def pod(n, node="a", **more):
    made = backend(f"web-{n:04}", f"10.0.{n // 100}.{n % 100 + 100}", node=node, **more)
    return with_metadata(made, namespace="ns", uid=f"uid-{n}")


def pods_in(nodes):
    return [pod(n, node) for n, node in enumerate(nodes)]


class Slices:
    """Stores what a plan says, and checks that the next plan is empty."""

    def __init__(self, per_slice=3):
        self.per_slice, self.stored, self.numbers = per_slice, {}, itertools.count()

    def sync(self, svc, pods, shares=None):
        cluster = ClusterInfo(NODES.get, shares or {}, self.per_slice)
        changes, self.notices, _ = plan(svc, pods, self.stored.values(), cluster)
        for each in changes.write:
            name = each.name or f"s{next(self.numbers)}"
            self.stored[name] = with_metadata(each, name=name)
        for each in changes.delete:
            del self.stored[each.name]
        assert not plan(svc, pods, self.stored.values(), cluster).changes
        return [each.name or "new" for each in changes.write] + [
            f"-{e.name}" for e in changes.delete
        ]

    def sizes(self):
        return [len(each.endpoints) for each in self.stored.values()]

    def hints(self):
        return " ".join(hints_in_brief(self.stored.values()))


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("10.0.0.1", "10.0.0.1"),
        ("010.000.0.01", "10.0.0.1"),
        ("FD00:0::01", "fd00::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
        *((text, None) for text in ("", "10.0.0.256", "10.0.0", "fe80::1%eth0", "example.com")),
    ],
)
def test_canonical_ip(text, canonical):
    assert canonical_ip(text) == canonical


@pytest.mark.parametrize(
    ("patch", "matters"),
    [
        ({"metadata": {"annotations": {"a": "b"}, "resourceVersion": "9"}}, False),
        ({"status": {"containerStatuses": [{"restartCount": 1}]}}, False),
        ({"status": readiness(True, "2022-01-01T00:00:00Z")}, False),
        ({"metadata": {"labels": {"a": "b"}}}, True),
        (DELETED, True),
        ({"status": readiness(False)}, True),
        ({"status": {"phase": "Failed"}}, True),
        ({"status": {"podIPs": [{"ip": "10.9.9.9"}]}}, True),
    ],
)
def test_which_pod_updates_matter(patch, matters):
    assert backends.can_change_an_endpoint(pod(1), pod(1).merge(patch)) == matters


@pytest.mark.parametrize(
    ("subject", "matters"),
    [(pod(1), True), (backend("web-1"), False), (pod(1, phase="Succeeded"), False)],
)
def test_which_pods_matter_when_they_come_or_go(subject, matters):
    assert backends.can_change_an_endpoint(None, subject) == matters
    assert backends.can_change_an_endpoint(subject, None) == matters


def test_a_named_port_must_have_the_protocol():
    svc = web(ports=[port("tcp", "dns"), port("udp", "dns", protocol="UDP")])
    assert backends.port_finder(svc)(pod(1, containers=[offering(dns=53)])) == (
        Port("tcp", 53, "TCP"),
    )


def test_trigger_times():
    def ready(n, year):
        return pod(n).merge({"status": readiness(True, f"{year}-01-01T00:00:00Z")})

    times = TriggerTimes()
    for pods, year in [
        ([ready(1, 2021)], 2020),
        ([ready(1, 2021)], None),
        ([ready(1, 2023), ready(2, 2022)], 2022),
        ([ready(2, 2022)], None),
    ]:
        found = times.advance(web(), pods)
        assert (found and found.year) == year
    assert times.advance(web({"uid": "another"}), []).year == 2020


def test_endpoints_in_another_order_are_left_alone():
    svc, pods = web(ports=[port("a", 1), port("b", 2)]), pods_in("aab")
    stored = next_endpoints(svc, pods, None, None)
    [only] = stored.subsets
    turned = only.replace(addresses=only.addresses[::-1], ports=only.ports[::-1])
    assert next_endpoints(svc, pods, stored.replace(subsets=[turned]), None) is None
    assert next_endpoints(svc, pods, stored.replace(subsets=[only, only]), None) == stored


def test_endpoints_over_capacity_keep_the_ready():
    pods = [pod(n, ready=n >= 5) for n in range(1003)]
    full = next_endpoints(web(), pods, None, None)
    assert (len(full.subsets[0].addresses), len(full.subsets[0].not_ready_addresses)) == (998, 2)
    assert full.metadata.annotations == {OVER_CAPACITY: "truncated"}
    assert next_endpoints(web(), pods[::-1], full, None) is None
    assert next_endpoints(web(), pods[3:], full, None).metadata.annotations == {}


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(4, 1), (3, 2)], [(4, 1), (3, 2)]),
        ([(15, 3), (5, 3)], [(8, 0), (2, 0)]),
        ([(4, 6), (2, 2)], [(4, 3), (2, 1)]),
        ([(11, 0), (0, 4)], [(10, 0)]),
    ],
)
def test_subsets_share_the_room(sizes, expected):
    given = {
        (Port("p", n, "TCP"),): [Address("ip", True)] * ready + [Address("ip", False)] * unready
        for n, (ready, unready) in enumerate(sizes)
    }
    counts = [Counter(m.ready for m in each) for each in subsets.limited(given, 10).values()]
    assert [(each[True], each[False]) for each in counts] == expected


def test_unknown_fields_survive():
    novel = {"novel": {"a": 1}}
    endpoints = next_endpoints(web(), [pod(1)], None, None).merge(novel)
    rewritten = next_endpoints(web(), [pod(2)], endpoints, None)
    assert subsets_in_brief(rewritten) == {"http:8080": "10.0.0.102"}
    assert rewritten.to_dict()["novel"] == {"a": 1}

    slices = Slices()
    slices.sync(web(), [pod(1)])
    first = slices.stored["s0"]
    slices.stored["s0"] = first.merge(novel).replace(endpoints=[first.endpoints[0].merge(novel)])
    assert slices.sync(web(), [pod(1), pod(2)]) == ["s0"]
    written = slices.stored["s0"].to_dict()
    assert written["novel"] == written["endpoints"][0]["novel"] == {"a": 1}


@pytest.mark.parametrize(
    ("before", "after", "writes", "sizes"),
    [
        ("", "", [], [0]),
        ("", "0123", ["new", "s0"], [3, 1]),
        ("0123", "", ["s1", "-s0"], [0]),
        ("0123", "012", ["-s1"], [3]),
        ("0123", "4", ["s1", "-s0"], [1]),
        ("0123", "023", ["s0"], [2, 1]),
        ("0123", "0234", ["s0"], [3, 1]),
        ("0123", "012345", ["s1"], [3, 3]),
        ("0123", "0123456", ["new"], [3, 1, 3]),
        ("0123", "01234567", ["new", "s1"], [3, 2, 3]),
    ],
)
def test_as_few_slices_as_possible_are_written(before, after, writes, sizes):
    slices = Slices()
    slices.sync(web(), [pod(int(n)) for n in before])
    assert slices.sync(web(), [pod(int(n)) for n in after]) == writes
    assert slices.sizes() == sizes


def test_slices_are_not_repacked_and_duplicates_go():
    slices = Slices(per_slice=1)
    slices.sync(web(), pods_in("aaa"))
    slices.per_slice = 100
    assert slices.sync(web(), pods_in("aaa")) == []
    slices.stored["twin"] = with_metadata(slices.stored["s0"], name="twin")
    assert slices.sync(web(), pods_in("aaa")) == ["-twin"]


def test_pods_on_the_hosts_network_share_an_address():
    slices = Slices()
    slices.sync(web(), [pod(1), with_metadata(pod(1), name="twin", uid="twin")])
    assert slices.sizes() == [2]


def test_a_service_that_is_being_deleted_gets_no_new_slice():
    slices = Slices()
    slices.sync(web(), [pod(0)])
    assert slices.sync(web().merge(DELETED), pods_in("aaaa")) == []


@pytest.mark.parametrize(
    ("annotations", "automatic"),
    [
        ({}, False),
        (AUTO, True),
        ({"service.kubernetes.io/topology-aware-hints": "auto"}, True),
        ({"service.kubernetes.io/topology-aware-hints": "Disabled", **AUTO}, False),
    ],
)
def test_the_older_annotation_decides(annotations, automatic):
    assert hints.is_automatic(web({"annotations": annotations})) == automatic


@pytest.mark.parametrize(
    ("third", "shares"),
    [
        (zoned_node("n", "b", "8000m"), {"a": 0.25, "b": 0.75}),
        (zoned_node("n", "", ready=False), HALVES),
        (zoned_node("n", "", labels={"node-role.kubernetes.io/master": ""}), HALVES),
        (zoned_node("n", ""), {}),
        (zoned_node("n", "c", "0"), {}),
    ],
)
def test_shares_of_zones(third, shares):
    assert hints.shares_of([NODES["a"], NODES["b"], third]) == shares
    assert hints.shares_of([NODES["a"]]) == {}


@pytest.mark.parametrize(
    ("nodes", "shares", "expected", "said"),
    [
        ("ab", HALVES, "a>a b>b", "Topology Aware Hints has been enabled"),
        ("aaaa", {"a": 0.25, "b": 0.75}, "a>a a>b a>b a>b", "Topology"),
        ("aaaaaab", HALVES, "a>a a>a a>a a>a a>b a>b b>b", "Topology"),
        ("ab", {}, "a> b>", "Insufficient Node information"),
        ("", HALVES, "", "Insufficient number of endpoints (0 endpoints, 2 zones)"),
        ("aab", HALVES, "a> a> b>", "Unable to allocate minimum"),
        ("ax", HALVES, "> a>", "One or more endpoints do not have a zone"),
    ],
)
def test_automatic_hints(nodes, shares, expected, said):
    slices = Slices()
    slices.sync(web({"annotations": AUTO}), pods_in(nodes), shares)
    assert slices.hints() == expected
    assert slices.notices[0].message.startswith(said)


def test_hints_move_only_when_a_zone_is_overloaded():
    slices, svc, pods = Slices(), web({"annotations": AUTO}), pods_in("ab" * 10)
    slices.sync(svc, pods, HALVES)
    assert slices.sync(svc, pods, {"a": 0.58, "b": 0.42}) == []
    assert slices.sync(svc, pods, {"a": 0.75, "b": 0.25})
    assert Counter(slices.hints().split()) == {"a>a": 10, "b>a": 5, "b>b": 5}
    assert slices.sync(svc, pods, HALVES)
    assert Counter(slices.hints().split()) == {"a>a": 10, "b>b": 10}


def test_random_changes_settle_in_one_step_with_each_pod_listed_once():
    rng, slices = random.Random(6), Slices()
    pods = {}
    for _ in range(150):
        for n in rng.sample(range(25), 3):
            containers = [offering(web=rng.choice([1, 1, 2]))]
            pods[n] = pod(n, rng.choice("aabc"), ready=rng.random() < 0.8, containers=containers)
        del pods[rng.choice(list(pods))]
        svc = web({"annotations": rng.choice([AUTO] * 5 + [{}])}, ports=[port(target="web")])
        shares = rng.choice([HALVES, {"a": 0.2, "b": 0.3, "c": 0.5}])
        slices.sync(svc, list(pods.values()), shares)
        listed = [e for each in slices.stored.values() for e in each.endpoints]
        assert sorted(e.target_ref.name for e in listed) == sorted(p.name for p in pods.values())
        assert set(slices.sizes()) <= {1, 2, 3}
        hinted = any(not notice.warning for notice in slices.notices)
        assert all(bool(e.hints) == (hinted and e.conditions.ready) for e in listed)


@pytest.mark.parametrize(
    ("given", "expected", "reasons"),
    [
        ([], [], []),
        ([subset(["10.0.0.1"])], [("IPv4", "", "10.0.0.1")], []),
        ([subset(["10.0.0.01"], a=1)], [("IPv4", "a:1", "10.0.0.1")], []),
        ([subset(["10.0.0.1"], ["10.0.0.1"], a=1)], [("IPv4", "a:1", "10.0.0.1?")], []),
        ([subset(["nonsense", "::2"], a=1)], [("IPv6", "a:1", "::2")], ["InvalidIPAddress"]),
        (
            [subset(["::3", "::4"], ["::2"], a=1)],
            [("IPv6", "a:1", "::3 ::4")],
            ["TooManyAddressesToMirror"],
        ),
    ],
)
def test_mirroring(given, expected, reasons):
    endpoints = manual_endpoints("db", *given, namespace="ns", uid="db")
    changes, notices, _ = mirror(endpoints, [], 2)
    assert slices_in_brief(changes.write) == expected
    assert [notice.reason for notice in notices] == reasons
    assert not mirror(endpoints, changes.write, 2)[0]


@pytest.mark.parametrize(
    ("address", "other", "needed"),
    [
        ("10.1.0.9", None, True),
        ("fd00::ff", None, True),
        ("10.2.0.9", None, False),
        ("10.1.0.0", None, False),
        ("10.1.0.255", None, False),
        ("10.1.0.9", "10.1.0.0/16", False),
        ("10.1.0.9", "10.1.0.0/28", False),
        ("10.1.0.15", "10.1.0.0/28", True),
        ("10.1.0.9", "10.1.0.0/16 deleted", False),
    ],
)
def test_whether_a_range_is_needed(address, other, needed):
    def cidr(text):
        made = ServiceCIDR.from_dict(
            {"metadata": {"name": text}, "spec": {"cidrs": text.split()[0].split(",")}}
        )
        return made.merge(DELETED) if "deleted" in text else made

    doomed = cidr("10.1.0.0/24,fd00::/120 deleted")
    ranges = [doomed, cidr(other)] if other else [doomed]
    assert (
        is_needed(doomed, ranges, [IPAddress.from_dict({"metadata": {"name": address}})]) == needed
    )


def test_the_work_on_a_services_ports_is_not_repeated_for_each_pod():
    wide = service(ports=[{"name": f"p{n}", "port": n, "targetPort": n} for n in range(1, 201)])
    ports_of, hashed = backends.port_finder(wide), Counter()
    ports = ports_of(backend("web-1"))
    assert len(ports) == 200
    assert ports_of(backend("web-2")) is ports

    class Counted(Address):
        def __hash__(self):
            hashed[self.ip] += 1
            return super().__hash__()

    members = [Counted(f"10.0.0.{n}", ready=True) for n in range(1, 10)]
    assert subsets.grouped((ports, member) for member in members) == {ports: members}
    assert max(hashed.values()) < 5


def test_many_slices_are_written_in_rounds_and_the_old_ones_go_last():
    many = [subset([f"10.0.0.{n}"], **{f"p{n}": n}) for n in range(1, 121)]
    endpoints = manual_endpoints("db", *many, uid="now")
    earlier, *_ = mirror(manual_endpoints("db", many[0], uid="before"), [], 1000)
    stored, rounds = [with_metadata(earlier.write[0], name="old")], []
    while not rounds or rounds[-1][2]:
        changes, *_ = mirror(endpoints, stored, 1000)
        rounds.append((len(changes.write), len(changes.delete), changes.is_partial))
        stored += [with_metadata(s, name=s.ports[0].name) for s in changes.write]
    assert rounds == [(50, 0, True), (50, 0, True), (20, 1, False)]


def test_large_annotations_are_not_copied_for_every_slice_at_once():
    many = [subset([f"10.0.0.{n}"], **{f"p{n}": n}) for n in range(1, 41)]
    endpoints = manual_endpoints("db", *many, uid="u", annotations={"a": "x" * 250_000})
    changes, *_ = mirror(endpoints, [], 1000)
    assert changes.is_partial
    assert len(changes.write) < 10


def test_overlapping_ports_do_not_multiply_the_addresses():
    ports = [Port(f"p{n:03}", n, "TCP") for n in range(1, 201)]
    common = [(tuple(ports), Address(f"10.0.0.{n}", True)) for n in range(200)]
    own = [((port,), Address(f"10.0.1.{port.number}", True)) for port in ports]
    found = subsets.grouped(common + own)
    listed = [(ports, member) for ports, members in found.items() for member in members]
    assert Counter(listed) == Counter(common + own)
