"""The node controllers' decisions, with the time as an argument."""

from datetime import UTC, datetime

import pytest

from kcm_controllers.nodes import taint_eviction, ttl
from kcm_controllers.nodes.nodelifecycle import ClusterHealth, EvictionLimits, health, node_state
from kcm_controllers.nodes.nodelifecycle.health import EXCLUDED, zone_of
from node_driver import PREFIX, taint, taints_of, toleration
from pyinformer import Indexer
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Taint, Toleration

NOW = datetime(2030, 1, 1, tzinfo=UTC)
THEN = "2020-01-01T00:00:00Z"


def node(name="n", ready="True", *, uid="1", labels=None, taints=(), beat=THEN, **conditions):
    listed = [
        {"type": kind, "status": status, "lastHeartbeatTime": beat, "lastTransitionTime": THEN}
        for kind, status in {"Ready": ready, **conditions}.items()
        if status
    ]
    metadata = {"name": name, "uid": uid, "labels": labels, "creationTimestamp": THEN}
    spec = {"taints": [taint(PREFIX + each) for each in taints]}
    return Node.from_dict({"metadata": metadata, "spec": spec, "status": {"conditions": listed}})


def tainted(node, evicting):
    taints = node_state.corrected_taints(node, evicting=evicting, now=NOW)
    return node if taints is None else node.replace(spec=node.spec.replace(taints=taints))


class World:
    """Surveys as the monitor does, with caches that are never behind."""

    def __init__(self, *nodes, **limits):
        self.nodes, self.leases = Indexer(), Indexer()
        self.nodes.replace(nodes)
        self.health = ClusterHealth(50, 60, EvictionLimits(**limits))
        self.now = 0

    def renew(self, name, year):
        metadata = {"name": name, "namespace": "kube-node-lease"}
        spec = {"renewTime": f"{year}-01-01T00:00:00.000000Z"}
        self.leases.put(Lease.from_dict({"metadata": metadata, "spec": spec}))

    def silent_at(self, now):
        names = self.nodes.keys()
        self.health.silent.update(self.health.overdue(names, self.nodes, self.leases, now))
        self.health.forget_all_but(names)
        self.health.update_zones(now)
        return self.health.silent

    def tainted_within(self, seconds):
        """(second, node) for each turn, while no node goes silent."""
        turns = []
        for now in range(self.now, self.now + seconds):
            self.health.restart_grace_periods(now)
            self.silent_at(now)
            for line in self.health.queues.values():
                if line.next_due <= now:
                    waiting = self.nodes.get(line.take())
                    self.nodes.put(tainted(waiting, evicting=True))
                    line.pause(now)
                    turns.append((now, waiting.name))
        self.now += seconds
        return turns


@pytest.mark.parametrize(("ready", "grace"), [("True", 50), ("False", 50), (None, 60)])
def test_every_node_has_a_fresh_grace_however_old_its_timestamps(ready, grace):
    world = World(node(ready=ready))
    world.renew("n", 2001)
    assert not world.silent_at(1000)
    assert not world.silent_at(1000 + grace)
    assert world.silent_at(1001 + grace) == {"n"}


@pytest.mark.parametrize(
    ("change", "is_life"),
    [
        (lambda world: world.renew("n", 2100), True),
        (lambda world: world.renew("n", 1999), True),
        (lambda world: world.nodes.put(node(beat="1999-01-01T00:00:00Z")), True),
        (lambda world: world.nodes.put(node(uid="2")), True),
        (lambda world: world.renew("n", 2020), False),
        (lambda world: world.renew("other", 2100), False),
        (lambda world: world.leases.delete("kube-node-lease/n"), False),
        (lambda world: world.nodes.put(node(labels={"a": "b"})), False),
        (lambda world: world.nodes.put(node(ready="Unknown")), False),
    ],
)
def test_signs_of_life(change, is_life):
    world = World(node())
    world.renew("n", 2020)
    world.silent_at(0)
    assert world.silent_at(51)
    change(world)
    assert bool(world.silent_at(52)) is not is_life
    assert world.silent_at(103)


def test_being_declared_silent_is_no_sign_of_life_and_a_deleted_node_is_forgotten():
    mute = node(ready=None)
    world = World(mute)
    world.silent_at(0)
    assert world.silent_at(61)
    world.nodes.put(
        mute.merge({"status": {"conditions": node_state.conditions_when_silent(mute, NOW)}})
    )
    assert world.silent_at(62)
    world.nodes.delete("n")
    assert not world.silent_at(63)
    assert (world.health.queues, world.health.all_down) == ({}, False)


def zone(name, ready, unready, **labels):
    labels["topology.kubernetes.io/zone"] = name
    states = ["False"] * unready + ["True"] * ready
    return [node(f"{name}{i}", state, labels=labels) for i, state in enumerate(states)]


@pytest.mark.parametrize(
    ("ready", "unready", "rate"),
    [
        (1, 2, 0.1),
        (2, 3, 0),
        (10, 12, 0.1),
        (9, 11, 0),
        (20, 30, 0),
        (20, 31, 0.01),
        (45, 55, 0.01),
        (46, 54, 0.1),
        (0, 5, 0.1),
        (0, 0, 0.1),
    ],
)
def test_a_zones_rate(ready, unready, rate):
    assert EvictionLimits().rate_for(ready, unready) == rate


def test_each_zone_takes_its_turns_at_its_own_rate():
    world = World(*zone("a", 5, 3), *zone("b", 0, 2), *zone("c", 1, 3), *zone("d", 20, 40))
    turns = [(0, "a0"), (0, "b0"), (0, "d0"), (10, "a1"), (10, "b1"), (20, "a2"), (100, "d1")]
    assert world.tainted_within(150) == turns


def test_turns_are_not_saved_up_and_a_node_that_recovers_leaves_the_line():
    world = World(*zone("a", 9, 0))
    assert world.tainted_within(100) == []
    for each in reversed(zone("a", 0, 3)):
        world.nodes.put(each)
    ((_, first),) = world.tainted_within(5)
    world.nodes.put(zone("a", 2, 0)[1])
    assert world.tainted_within(100) == [(110, ({"a0", "a2"} - {first}).pop())]


def test_nothing_is_tainted_while_all_is_down_nor_at_once_afterwards():
    world = World(*zone("a", 0, 2), *zone("b", 0, 1), *zone("x", 1, 0, **{EXCLUDED: ""}))
    assert world.tainted_within(100) == []
    assert world.health.all_down
    world.nodes.put(zone("b", 1, 0)[0])
    assert world.tainted_within(100) == [(110, "a0"), (120, "a1")]


def test_excluded_nodes_are_tainted_but_never_make_a_disruption():
    world = World(*zone("a", 0, 3, **{EXCLUDED: ""}))
    assert [second for second, _ in world.tainted_within(30)] == [0, 10, 20]


def test_silence_counts_before_it_is_written_and_its_end_renews_every_grace():
    world = World(node("a"), node("b"), node("x", labels={EXCLUDED: ""}))
    world.silent_at(0)
    world.renew("x", 2020)
    world.silent_at(40)
    assert (world.silent_at(51), world.health.all_down) == ({"a", "b"}, True)
    world.renew("a", 2020)
    assert (world.silent_at(80), world.health.all_down) == ({"b"}, False)
    assert world.silent_at(130) == {"b"}


def test_a_survey_of_5000_nodes_reads_only_those_that_changed(monkeypatch):
    world, read = World(*zone("a", 5000, 0)), []
    world.silent_at(0)
    monkeypatch.setattr(health, "zone_of", lambda labels: read.append(labels) or ("", "a"))
    world.nodes.put(node("a7", labels={"changed": "yes"}))
    assert not world.silent_at(5)
    assert read == [{"changed": "yes"}]


def test_the_grace_of_a_node_that_never_reported_runs_from_its_creation():
    assert World(node(ready=None)).silent_at(0) == {"n"}


def test_the_older_zone_labels_come_first():
    labels = {"topology.kubernetes.io/zone": "new", "topology.kubernetes.io/region": "r"}
    assert zone_of(labels) == ("r", "new")
    assert zone_of(labels | {"failure-domain.beta.kubernetes.io/zone": "old"}) == ("r", "old")


@pytest.mark.parametrize(
    ("before", "evicting", "after"),
    [
        (node(taints=["not-ready:NoSchedule", "unreachable:NoExecute"]), True, ""),
        (node(ready=None, taints=["not-ready:NoSchedule"]), False, ""),
        (node(ready="False"), False, "not-ready:NoSchedule"),
        (node(ready="False", taints=["not-ready:NoExecute"]), False, "not-ready:NoSchedule"),
        (
            node(ready="Unknown", taints=["not-ready:NoSchedule", "not-ready:NoExecute"]),
            True,
            "unreachable:NoSchedule unreachable:NoExecute",
        ),
        (node(DiskPressure="True", PIDPressure="Unknown"), False, "disk-pressure:NoSchedule"),
        (
            node(taints=["out-of-service:NoExecute", "disk-pressure:NoExecute"]),
            False,
            "out-of-service:NoExecute disk-pressure:NoExecute",
        ),
    ],
)
def test_taints(before, evicting, after):
    corrected = tainted(before, evicting)
    assert taints_of(corrected) == set(after.split())
    assert node_state.corrected_taints(corrected, evicting=evicting, now=NOW) is None


def test_unknown_fields_and_standing_taints_survive():
    standing = {**taint(f"{PREFIX}not-ready:NoSchedule"), "timeAdded": THEN, "future": 1}
    before = node(ready="False").merge({"spec": {"taints": [standing], "future": 2}})
    spec = tainted(before, evicting=True).spec.to_dict()
    assert (spec["taints"][0], spec["future"]) == (standing, 2)


@pytest.mark.parametrize(
    ("keys", "tolerations", "earlier", "expected"),
    [
        ("", [], 90, None),
        ("a", [], None, 100),
        ("a b", [("a", None)], 500, 100),
        ("a", [("a", None)], 90, None),
        ("a b", [("a", None), ("b", 30), ("c", 1)], None, 130),
        ("a b", [("a", 40), ("b", 30)], None, 130),
        ("a", [("", None), ("a", 1)], None, None),
        ("a", [("a", 0)], None, 100),
        ("a", [("a", -9)], None, 100),
        ("a", [("a", 300)], 110, 110),
        ("a", [("a", 1)], 110, 110),
    ],
)
def test_when_a_pod_must_leave(keys, tolerations, earlier, expected):
    taints = [Taint(key=key, effect="NoExecute") for key in keys.split()]
    tolerations = [Toleration.from_dict(toleration(*each)) for each in tolerations]
    assert taint_eviction.deadline(taints, tolerations, 100, earlier) == expected


@pytest.mark.parametrize(
    ("count", "current", "expected"),
    [
        (0, "300", "0"),
        (100, "0", "0"),
        (101, "0", "15"),
        (90, "15", "15"),
        (89, "15", "0"),
        (470, "0", "15"),
        (470, "300", "30"),
        (1001, "30", "60"),
        (1900, "rubbish", "60"),
        (1800, "300", "300"),
        (50_000, "0", "300"),
    ],
)
def test_ttl(count, current, expected):
    assert ttl.ttl_for(count, current) == expected


def test_a_new_leader_starts_from_the_commonest_ttl():
    values = [None, None, None, "0", "15", "15"]
    nodes = [node().merge({"metadata": {"annotations": {ttl.ANNOTATION: it}}}) for it in values]
    assert (ttl.most_common_ttl(nodes), ttl.most_common_ttl([])) == ("15", "0")
