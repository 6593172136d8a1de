"""A cluster is a list of nodes, named a, b, c. Each is its pods, named a0, a1, in order of age."""

import pytest

from kcm_controllers.workloads.daemonset.daemon_pods import common_pod, pinned
from kcm_controllers.workloads.daemonset.placement import Placement, Placements
from kcm_controllers.workloads.daemonset.plan import decide
from kcm_controllers.workloads.daemonset.state import expired, state_of, status_of
from kcm_controllers.workloads.history.revisions import History
from pod_states import in_state
from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.runtime import Pacer
from rollouts import NOW
from sets import REVISION, daemon_set
from workloads import with_metadata

TAINTS = {
    "NoSchedule": {"key": "k", "effect": "NoSchedule"},
    "NoExecute": {"key": "k", "effect": "NoExecute"},
    "cordoned": {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
    "offline": {"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"},
}


def owner(surge=0, unavailable=1, type="RollingUpdate", **spec):
    limits = {"maxSurge": surge, "maxUnavailable": unavailable}
    strategy = {"type": type, "rollingUpdate": limits}
    annotations = {"deprecated.daemonset.template.generation": "2"}
    manifest = daemon_set(updateStrategy=strategy, minReadySeconds=10, **spec)
    return with_metadata(manifest, uid="u", generation=2, annotations=annotations)


def new_pod(daemons, revision_hash, node):
    return pinned(common_pod(daemons, revision_hash), node)


def fits(daemons, nodes):
    placement = Placement(daemons.spec.template.spec)
    return {node.name: placement.fit(node) for node in nodes}


def fleet(cluster, daemons):
    """A node is "taint: pod, pod". A pod is new or old, and in the state that its words say."""
    nodes, pods = [], []
    for name, text in zip("abcdefgh", cluster, strict=False):
        condition, _, listed = text.rpartition(":")
        if condition != "gone":
            taints = [TAINTS[condition]] if condition else []
            nodes.append(Node(metadata={"name": name}, spec={"taints": taints}))
        for index, words in enumerate(filter(None, map(str.split, listed.split(",")))):
            labels = {
                REVISION: "new" if "new" in words else "old",
                "pod-template-generation": "2" if "same-generation" in words else "1",
            }
            pod = with_metadata(new_pod(daemons, "", name), name=f"{name}{index}", labels=labels)
            bound = {"spec": {"nodeName": None if "unbound" in words else name}}
            pods.append(in_state(pod.merge(bound), words))
    return state_of(daemons, "new", fits(daemons, nodes), pods, NOW)


def changes(cluster, daemons, held=None):
    plan = decide(fleet(cluster, daemons), held or {})
    return " ".join([f"+{node}" for node in plan.create] + [f"-{pod.name}" for pod in plan.delete])


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (["", "new", "cordoned:", "offline:"], "+a +c"),
        (["NoSchedule:", "NoSchedule: new", "NoExecute:", "NoExecute: new"], "-d0"),
        (["NoExecute: new terminating", "new terminating"], ""),
        (["new failed terminating"], "+a"),
        (["new failed", "new succeeded"], "-a0 -b0"),
        (["new, new, new", "new unbound pending, new"], "-a1 -a2 -b0"),
        (["gone: new", "gone: new unbound pending"], "-b0"),
        (["old", "old", "old"], "-a0"),
        (["old", ""], "+b"),
        (["old same-generation"], ""),
        (["new unready", "old"], ""),
        (["new fresh", "old"], ""),
        (["old terminating", "old"], ""),
        (["new", "old", "old"], "-b0"),
        (["old", "old unready", "old pending"], "-b0 -c0"),
    ],
)
def test_without_surge(cluster, expected):
    assert changes(cluster, owner()) == expected


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (["old", "old"], "+a"),
        (["old, new unready", "old"], ""),
        (["old, new fresh", "old"], ""),
        (["old, new", "old"], "-a0"),
        (["old terminating, new", "old"], "+b"),
        (["old unready, new pending"], "-a0"),
        (["old", "old unready", "old unready"], "+b +c +a"),
        (["old, new unready, new, old"], "-a2 -a3"),
        (["new terminating"], "+a"),
        (["NoSchedule: old", "new unready"], ""),
        (["NoSchedule: old", "new"], "-a0"),
        (["NoSchedule: old unready", "new unready"], "-a0"),
    ],
)
def test_with_surge(cluster, expected):
    assert changes(cluster, owner(1, 0)) == expected


@pytest.mark.parametrize(
    ("daemons", "expected"),
    [
        (owner(0, "34%"), "-a0 -b0"),
        (owner("34%", 0), "+a +b"),
        (owner(0, 0), "-a0"),
        (owner(0, 9), "-a0 -b0 -c0"),
        (owner(type="OnDelete"), ""),
        (owner(type="OnDelete", template={"spec": {"nodeName": "b"}}), "-a0 -c0"),
    ],
)
def test_limits(daemons, expected):
    assert changes(["old"] * 3, daemons) == expected


@pytest.mark.parametrize(("daemons", "expected"), [(owner(), ""), (owner(1, 0), "+a")])
def test_a_held_failure_stays_and_only_a_surge_replaces_it(daemons, expected):
    assert changes(["new rejected"], daemons, {"a": 4}) == expected
    assert decide(fleet(["new rejected"], daemons), {"a": 4}).waits == [4]
    assert "-a0" in changes(["new succeeded"], daemons, {"a": 4})


def test_a_host_network_needs_no_pod_network():
    assert changes(["offline:"], owner(template={"spec": {"hostNetwork": True}})) == "+a"


def test_one_sync_is_bounded():
    nodes = [Node(metadata={"name": f"n{number}"}) for number in range(300)]
    assert len(decide(state_of(owner(), "new", fits(owner(), nodes), [], NOW), {}).create) == 250


def test_unknown_fields_reach_the_pod():
    daemons = owner(template={"spec": {"novel": 1, "affinity": {"novel": 2}}})
    spec = new_pod(daemons, "new", "a").spec.to_dict()
    assert (spec["novel"], spec["affinity"]["novel"]) == (1, 2)


def test_status():
    cluster = ["", "new", "new fresh", "old, new", "old unready", "NoSchedule: new", "gone: new"]
    assert status_of(fleet(cluster, owner()), 0).to_dict() == {
        "observedGeneration": 2,
        "desiredNumberScheduled": 5,
        "currentNumberScheduled": 4,
        "numberMisscheduled": 1,
        "updatedNumberScheduled": 2,
        "numberReady": 3,
        "numberAvailable": 2,
        "numberUnavailable": 3,
    }


@pytest.mark.parametrize(("limit", "expected"), [(0, "bc"), (1, "bc"), (2, "b"), (3, ""), (9, "")])
def test_history_limit(limit, expected):
    *others, latest = (ControllerRevision(metadata={"name": name}) for name in "abcd")
    pods = [Pod(metadata={"labels": {REVISION: "a"}})]
    assert "".join(r.name for r in expired(History(latest, others, 0), pods, limit)) == expected


@pytest.mark.parametrize(
    ("change", "affected"),
    [
        ({"metadata": {"labels": {"irrelevant": "yes"}}}, ""),
        ({"metadata": {"labels": {"disk": "ssd"}}}, "picky"),
        ({"metadata": {"labels": {"disk": None}}}, ""),
        ({"spec": {"taints": [TAINTS["cordoned"]]}}, ""),
        ({"spec": {"taints": [TAINTS["NoSchedule"]]}}, "plain"),
    ],
)
async def test_a_node_s_update_concerns_only_those_whose_fit_changes(change, affected, monkeypatch):
    monkeypatch.setattr(Pacer, "due", lambda _: False)
    placements, node = Placements(), Node(metadata={"name": "a", "labels": {"disk": "hdd"}})
    for name, spec in {"plain": {}, "picky": {"nodeSelector": {"disk": "ssd"}}}.items():
        await placements.of(with_metadata(owner(template={"spec": spec}), name=name))
    assert placements.affected_by(node, node.merge(change)) == affected.split()


async def test_a_slow_check_of_nodes_goes_on_where_it_stopped(monkeypatch):
    monkeypatch.setattr("kcm_controllers.workloads.daemonset.placement._MAX_SECONDS", -1)
    placement = Placement(owner().spec.template.spec)
    nodes = [Node(metadata={"name": name, "resourceVersion": "1"}) for name in "ab"]
    found = [await placement.fits(nodes) for _ in range(3)]
    assert found == [None, None, fits(owner(), nodes)]
    nodes[0] = nodes[0].merge(
        {"metadata": {"resourceVersion": "2"}, "spec": {"taints": [TAINTS["NoExecute"]]}}
    )
    assert await placement.fits(nodes) == fits(owner(), nodes) != found[-1]
