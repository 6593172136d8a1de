"""Pods are listed by ordinal, each in words; None is a gap. They are new unless they say old."""

from dataclasses import replace

import pytest

from kcm_controllers.workloads.history.revisions import History, new_revision
from kcm_controllers.workloads.statefulset import identity, retention
from kcm_controllers.workloads.statefulset.plan import decide
from kcm_controllers.workloads.statefulset.state import StatefulSetState, revision_of
from pod_states import in_state
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from rollouts import NOW
from sets import retention as policy
from sets import stateful_set
from workloads import image_of, with_metadata

PARALLEL = {"podManagementPolicy": "Parallel"}
ON_DELETE = {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}
NO_PARTITION = {"updateStrategy": {"rollingUpdate": None}}
OWNERS = {
    "set": ("apps/v1", "StatefulSet", "web", "web-uid"),
    "old-set": ("apps/v1", "StatefulSet", "web", "gone"),
    "pod": ("v1", "Pod", "web-0", "web-0-uid"),
    "old-pod": ("v1", "Pod", "web-0", "gone"),
    "other": ("v1", "ConfigMap", "web", "other-uid"),
}


def partition(number):
    return {"updateStrategy": {"rollingUpdate": {"partition": number}}}


def owner(replicas, image="new", **spec):
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}
    manifest = stateful_set(
        replicas,
        image=image,
        updateStrategy=strategy,
        minReadySeconds=10,
        claims=spec.pop("claims", ()),
    )
    manifest = with_metadata(manifest, namespace="ns", uid="web-uid", generation=1)
    return manifest.merge(
        {"spec": spec, "status": {"currentRevision": "old", "currentReplicas": 1}}
    )


def revision(name):
    return with_metadata(new_revision(owner(0, name), 1, 0), name=name)


def state_of(web, states, others=("old",)):
    pods = [
        in_state(
            identity.new_pod(web, at, web.spec.template, "old" if "old" in words else "new"),
            words.split(),
        )
        for at, words in enumerate(states)
        if words is not None
    ]
    return StatefulSetState(
        web, pods, History(revision("new"), list(map(revision, others)), 0), NOW
    )


def steps(web, states, claims=()):
    lookup = {each.key: each for each in claims}.get
    return [s for stage in decide(state_of(web, states), lookup) for s in stage]


def changes(*arguments, **options):
    signs = {"create": "+", "delete": "-", "update": "~", "keep": "="}
    found = steps(*arguments, **options)
    return " ".join(f"{signs[step.verb]}{identity.ordinal_of(step.pod)}" for step in found)


@pytest.mark.parametrize(
    ("replicas", "states", "in_order", "in_parallel"),
    [
        (3, [], "+0", "+0 +1 +2"),
        (3, ["", None, ""], "+1", "+1"),
        (2, ["pending"], "", "+1"),
        (2, ["unready"], "", "+1"),
        (2, ["fresh"], "", "+1"),
        (2, ["terminating"], "", "+1"),
        (2, ["failed", "succeeded"], "-0", "-0 -1"),
        (1, ["failed terminating"], "", ""),
        (1, ["", "", ""], "-2", "-2 -1"),
        (1, ["", "", "terminating"], "", "-1"),
        (1, ["unready", ""], "", "-1"),
        (1, ["", "", "unready"], "-2", "-2 -1"),
        (1, ["", "unready", ""], "-2", "-2 -1"),
        (1, ["", "unready", "unready"], "", "-2 -1"),
        (1, [None, ""], "+0", "+0 -1"),
        (3, ["old", "old", "old"], "-2", "-2"),
        (3, ["old", "old", ""], "-1", "-1"),
        (2, ["old", "fresh"], "", ""),
        (2, ["old", "old terminating"], "", ""),
        (2, ["old unready", "old"], "", "-1"),
        (2, ["old", "old unready"], "", "-1"),
        (2, ["old", "old failed"], "-1", "-1"),
        (1, ["old", "old"], "-1", "-1 -0"),
    ],
)
def test_order(replicas, states, in_order, in_parallel):
    assert changes(owner(replicas), states) == in_order
    assert changes(owner(replicas, **PARALLEL), states) == in_parallel


@pytest.mark.parametrize(
    ("spec", "states", "expected"),
    [
        (ON_DELETE, ["old", "old"], ""),
        (partition(1), ["old", "old"], "-1"),
        (partition(1), ["old", ""], ""),
        (partition(5), ["old", "old"], ""),
        (NO_PARTITION, ["old", ""], "-0"),
        ({"ordinals": {"start": 1}}, ["", ""], "+2"),
        ({"ordinals": {"start": 1}}, ["", "", ""], "-0"),
        ({"ordinals": {"start": 1}} | partition(1), [None, "old", ""], ""),
    ],
)
def test_strategies_and_ordinals(spec, states, expected):
    assert changes(owner(2, **spec), states) == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, "new new"),
        (ON_DELETE, "new new"),
        (partition(1), "old new"),
        (partition(1) | {"ordinals": {"start": 7}}, "old new"),
        (NO_PARTITION, "old new"),
    ],
)
def test_the_revision_of_a_new_pod(spec, expected):
    pods = [step.pod for step in steps(owner(2, **PARALLEL, **spec), [])]
    assert list(map(image_of, pods)) == list(map(revision_of, pods)) == expected.split()


def test_a_pod_that_needs_nothing_keeps_its_place_in_a_batch():
    batches = decide(state_of(owner(8, **PARALLEL), ["", None, None, ""]), {}.get)
    ordinals = [[identity.ordinal_of(step.pod) for step in batch] for batch in batches]
    assert ordinals == [[1, 2], [4, 5, 6], [7]]


def test_nothing_is_worked_out_beyond_the_batch_that_is_asked_for():
    web, asked = owner(500, claims=["data"], **PARALLEL), []
    next(decide(state_of(web, []), asked.append))
    assert set(asked) == {"ns/data-web-0"}


@pytest.mark.parametrize(("owners", "best_effort"), [("set", True), ("pod", False)])
def test_a_failed_pod_waits_only_for_a_claim_that_would_go_with_it(owners, best_effort):
    (step,) = steps(owner(1, claims=["data"], **PARALLEL), ["failed"], [claim(owners)])
    assert (step.verb, step.best_effort) == ("delete", best_effort)
    assert step.changed_claims == [claim("")]


def test_one_sync_is_bounded():
    assert len(steps(owner(2**31 - 1, **PARALLEL), [])) == 500


@pytest.mark.parametrize(
    ("name", "expected"),
    [("web-0", True), ("web-12", True), ("web-01", False), ("web-1-1", False), ("web", False)],
)
def test_membership(name, expected):
    assert identity.is_member(owner(1), Pod(metadata={"name": name})) is expected


@pytest.mark.parametrize(
    ("spec", "states", "counts", "current"),
    [
        ({}, ["old", "fresh"], (2, 2, 1, 1, 1), "old"),
        ({}, ["old terminating", "pending"], (2, 1, 1, 0, 1), "old"),
        ({}, ["", "fresh"], (2, 2, 1, 2, 2), "new"),
        ({}, ["", "unready"], (2, 1, 1, 0, 2), "old"),
        ({}, ["", "", "old terminating"], (3, 3, 3, 0, 2), "old"),
        (ON_DELETE, ["", ""], (2, 2, 2, 0, 2), "old"),
    ],
)
def test_status(spec, states, counts, current):
    status = state_of(owner(2, **spec), states).status().to_dict()
    names = "replicas readyReplicas availableReplicas currentReplicas updatedReplicas"
    assert tuple(status[name] for name in names.split()) == counts
    assert (status["currentRevision"], status["updateRevision"]) == (current, "new")


@pytest.mark.parametrize(("limit", "expected"), [(0, "ab"), (1, "a"), (2, ""), (-1, "")])
def test_history_limit(limit, expected):
    found = state_of(owner(1, revisionHistoryLimit=limit), [""], ["old", "a", "b"])
    assert "".join(each.name for each in found.expired_revisions()) == expected


def references(words):
    """A word that ends in "?" is an owner that is not the controller."""
    members = "apiVersion", "kind", "name", "uid"
    controlling = {"controller": True, "blockOwnerDeletion": True}
    return [
        dict(zip(members, OWNERS[word.rstrip("?")], strict=True))
        | ({} if "?" in word else controlling)
        for word in words.split()
    ]


def claim(owners, ordinal=0):
    metadata = {
        "name": f"data-web-{ordinal}",
        "namespace": "ns",
        "ownerReferences": references(owners),
    }
    return PersistentVolumeClaim(metadata=metadata, spec={"novel": 1})


@pytest.mark.parametrize(
    ("deleted", "scaled", "before", "while_wanted", "once_scaled_away"),
    [
        ("Retain", "Retain", "", "", ""),
        ("Retain", "Retain", "set", "", ""),
        ("Retain", "Retain", "pod other?", "other?", "other?"),
        ("Retain", "Retain", "other set?", "other", "other"),
        ("Delete", "Retain", "", "set", "set"),
        ("Delete", "Retain", "pod", "set", "set"),
        ("Delete", "Retain", "set?", "set", "set"),
        ("Retain", "Delete", "", "", "pod"),
        ("Retain", "Delete", "set", "", "pod"),
        ("Retain", "Delete", "pod", "", "pod"),
        ("Delete", "Delete", "", "set", "pod"),
        ("Delete", "Delete", "set", "set", "pod"),
        ("Delete", "Delete", "pod? set?", "set", "pod"),
        ("Delete", "Delete", "other?", "other? set", "other? pod"),
        ("Delete", "Delete", "other", "other", "other"),
        ("Delete", "Delete", "other set?", "other", "other"),
        ("Delete", "Delete", "old-set", "old-set", "old-set"),
        ("Delete", "Delete", "old-pod?", "old-pod?", "old-pod?"),
        ("Novel", "Novel", "set", "", ""),
    ],
)
def test_who_owns_a_claim(deleted, scaled, before, while_wanted, once_scaled_away):
    for replicas, after in (1, while_wanted), (0, once_scaled_away):
        web = owner(replicas, claims=["data"], **policy(deleted, scaled))
        (pod,) = state_of(web, [""]).members
        changed = retention.with_policy_owner(claim(before), web, pod)
        assert changed == (None if after == before else claim(after))


@pytest.mark.parametrize("order", [{}, PARALLEL])
@pytest.mark.parametrize("state", ["", "old", "failed", "unready", "pending", "terminating"])
def test_a_wanted_pod_s_claim_is_saved_whatever_its_state(order, state):
    web = owner(1, claims=["data"], **policy("Retain", "Delete"), **order)
    (step,) = steps(web, [state], [claim("pod")])
    assert step.changed_claims == [claim("")]


def test_a_change_to_retain_does_not_wait_for_an_unhealthy_pod():
    claims = [claim("set", ordinal) for ordinal in range(3)]
    found = steps(owner(2, claims=["data"]), ["unready", "", ""], claims)
    assert {c.name: c.metadata.owner_references for s in found for c in s.changed_claims} == {
        each.name: () for each in claims
    }


def test_no_claim_is_given_up_while_the_scale_down_waits():
    web = owner(1, claims=["data"], **policy("Delete", "Delete"))
    assert changes(web, ["unready", ""], [claim("set"), claim("set", 1)]) == ""


def test_a_pod_is_not_made_over_a_doomed_claim():
    web = owner(2, claims=["data"], **policy("Retain", "Delete"))
    assert changes(web, [], [claim("old-pod")]) == ""
    assert changes(web.merge({"spec": PARALLEL}), [], [claim("old-pod")]) == "+1"


def test_unknown_fields_reach_the_pod_and_the_claim():
    templates = [{"metadata": {"name": "data"}, "spec": {"novel": 2}}]
    (step,) = steps(owner(1, template={"spec": {"novel": 1}}, volumeClaimTemplates=templates), [])
    assert [each.spec.to_dict()["novel"] for each in (step.pod, *step.new_claims)] == [1, 2]


@pytest.mark.parametrize(
    ("rolling", "states", "in_order", "in_parallel"),
    [
        ({}, ["old"] * 4, "-3", "-3"),
        ({"maxUnavailable": 3}, ["old"] * 4, "-3 -2 -1", "-3 -2 -1"),
        ({"maxUnavailable": "74%"}, ["old"] * 4, "-3 -2", "-3 -2"),
        ({"maxUnavailable": "1%"}, ["old"] * 4, "-3", "-3"),
        ({"maxUnavailable": 3, "partition": 2}, ["old"] * 4, "-3 -2", "-3 -2"),
        ({"maxUnavailable": 2}, ["old", "old", "old", "fresh"], "", "-2"),
        ({"maxUnavailable": 2}, ["old", "old", "old terminating", None], "", "+3"),
        ({"maxUnavailable": 2}, ["old unready", "old", "old", "old"], "", "-0 -3"),
        ({"maxUnavailable": 1}, ["old unready", "old", "old unready", "old"], "", "-2 -0"),
        ({"maxUnavailable": 2, "partition": 1}, ["old unready", "old", "old", "old"], "", "-3"),
        ({"maxUnavailable": 1}, ["old", "old", "old", "old failed"], "-3", "-3"),
    ],
)
def test_max_unavailable(rolling, states, in_order, in_parallel):
    for policy_of_pods, expected in ({}, in_order), (PARALLEL, in_parallel):
        web = owner(4, updateStrategy={"rollingUpdate": rolling}, **policy_of_pods)
        state = replace(state_of(web, states), heeds_max_unavailable=True)
        found = [step for batch in decide(state, {}.get) for step in batch]
        signs = {"create": "+", "delete": "-"}
        assert " ".join(f"{signs[s.verb]}{identity.ordinal_of(s.pod)}" for s in found) == expected
