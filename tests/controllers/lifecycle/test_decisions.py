"""The decisions of the garbage collector, the namespace controller and podgc."""

from datetime import UTC, datetime

import pytest

from kcm_controllers.lifecycle import podgc
from kcm_controllers.lifecycle.garbagecollector import decisions
from kcm_controllers.lifecycle.garbagecollector.decisions import FOREGROUND, ORPHAN, Owner
from kcm_controllers.lifecycle.namespace.controller import needs_reconcile
from kcm_controllers.lifecycle.namespace.status import (
    DeletionResult,
    describe_failed_groups,
    status_after,
)
from owning import reference
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Namespace, NamespaceStatus, Node, Pod
from stranded_pods import OUT_OF_SERVICE

EARLY, LATE = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 2, tzinfo=UTC)
PRESENT, WAITING, ABSENT = Owner


def thing(uid="x", *references, finalizers=(), deleted=False, namespace="ns", kind=ConfigMap):
    metadata = {
        "name": "a",
        "namespace": namespace,
        "uid": uid,
        "ownerReferences": references,
        "finalizers": finalizers,
        "deletionTimestamp": "2026-01-01T00:00:00Z" if deleted else None,
    }
    return kind.from_dict({"metadata": metadata})


def owned_by(count, **options):
    return thing("x", *(reference(thing(str(n)), True) for n in range(count)), **options)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (None, ABSENT),
        (thing("successor"), ABSENT),
        (thing("0"), PRESENT),
        (thing("0", finalizers=[FOREGROUND]), PRESENT),
        (thing("0", finalizers=["other"], deleted=True), PRESENT),
        (thing("0", finalizers=[ORPHAN], deleted=True), PRESENT),
        (thing("0", finalizers=["other", FOREGROUND], deleted=True), WAITING),
    ],
)
def test_the_state_of_an_owner(found, expected):
    assert decisions.state_of(owned_by(1).owner_refs[0], found) is expected


@pytest.mark.parametrize(
    ("owners", "options", "dependents", "references", "delete"),
    [
        ([], {}, [], None, None),
        ([PRESENT, PRESENT], {}, [], None, None),
        ([ABSENT], {"deleted": True}, [], None, None),
        ([ABSENT, PRESENT, WAITING], {}, [], [("1", True)], None),
        ([ABSENT, ABSENT], {}, [], None, "Background"),
        ([ABSENT], {}, [thing()], None, "Background"),
        ([ABSENT], {"finalizers": [ORPHAN]}, [], None, "Orphan"),
        ([ABSENT], {"finalizers": [FOREGROUND]}, [], None, "Foreground"),
        ([WAITING], {}, [], None, "Background"),
        ([WAITING, ABSENT], {}, [thing()], None, "Foreground"),
        ([WAITING], {}, [thing(finalizers=[FOREGROUND])], None, "Foreground"),
        (
            [WAITING],
            {},
            [thing(finalizers=[FOREGROUND], deleted=True)],
            [("0", False)],
            "Foreground",
        ),
    ],
)
def test_the_plan_for_a_dependent(owners, options, dependents, references, delete):
    plan = decisions.plan(owned_by(len(owners), **options), owners, dependents)
    kept = plan.references and [(r.uid, r.block_owner_deletion) for r in plan.references]
    assert (kept, plan.delete) == (references, delete)


@pytest.mark.parametrize(
    ("owner_in", "dependent_in", "changes", "depends", "blocks"),
    [
        ("ns", "ns", {"block": True}, True, True),
        ("ns", "ns", {}, True, False),
        ("ns", "ns", {"block": True, "uid": "another"}, False, False),
        ("ns", "other", {"block": True}, False, False),
        ("ns", "", {"block": True}, False, False),
        ("", "ns", {"block": True}, True, True),
        ("", "", {"block": True}, True, True),
    ],
)
def test_who_depends_on_whom(owner_in, dependent_in, changes, depends, blocks):
    owner = thing("owner", namespace=owner_in)
    obj = thing("x", reference(owner, **changes), namespace=dependent_in)
    assert (decisions.depends_on(obj, owner), decisions.blocks(obj, owner)) == (depends, blocks)


def test_a_change_of_metadata_removes_one_thing_or_is_empty():
    obj = owned_by(2, finalizers=["other", ORPHAN])
    assert decisions.without_owner(obj, "0") == {"ownerReferences": [obj.owner_refs[1]]}
    assert decisions.without_owner(owned_by(1), "0") == {"ownerReferences": None}
    assert decisions.without_finalizer(obj, ORPHAN) == {"finalizers": ["other"]}
    assert decisions.without_owner(obj, "9") == decisions.without_finalizer(obj, FOREGROUND) == {}


def test_a_namespaces_troubles_are_listed_in_order():
    found = DeletionResult(describe_failed_groups(["z/v1", "a/v1"]), ["late", "early"])
    found.note_remaining([thing(kind=Deployment, finalizers=["z", "a"]), thing(), thing()])
    status = status_after(NamespaceStatus(phase="Active"), found, EARLY)

    assert status.phase == "Terminating"
    assert [each.message for each in status.conditions if each.status == "True"] == [
        "Discovery failed for some groups, 2 failing: unable to retrieve the complete list of "
        "server APIs: a/v1: stale GroupVersion discovery: a/v1, "
        "z/v1: stale GroupVersion discovery: z/v1",
        "Failed to delete all resource types, 2 remaining: early, late",
        "Some resources are remaining: configmaps. has 2 resource instances, "
        "deployments.apps has 1 resource instances",
        "Some content in the namespace has finalizers remaining: a in 1 resource instances, "
        "z in 1 resource instances",
    ]


def test_a_namespaces_conditions_move_only_when_their_status_does():
    foreign = NamespaceStatus(conditions=[{"type": "Foreign", "status": "True"}])
    first = status_after(foreign, DeletionResult(errors=["no"]), EARLY)
    assert status_after(first, DeletionResult(errors=["no"]), LATE) == first

    second = status_after(first, DeletionResult(describe_failed_groups([])), LATE)
    assert [(each.status, each.last_transition_time) for each in second.conditions] == [
        ("True", None),
        *[("False", time) for time in (EARLY, EARLY, LATE, EARLY, EARLY)],
    ]


def pod(name, created=EARLY, node="", deleted=None, **status):
    metadata = {"name": name, "creationTimestamp": created, "deletionTimestamp": deleted}
    return Pod().merge({"metadata": metadata, "spec": {"nodeName": node}, "status": status})


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(-1, ""), (0, ""), (5, ""), (4, ""), (3, "e"), (2, "eb"), (1, "ebc")],
)
def test_the_surplus_of_finished_pods(threshold, expected):
    pods = [
        pod("a", LATE, phase="Failed"),
        pod("c", phase="Succeeded"),
        pod("b", phase="Failed"),
        pod("e", LATE, phase="Failed", reason="Evicted"),
    ]
    assert "".join(each.name for each in podgc.surplus(pods, threshold)) == expected


@pytest.mark.parametrize(
    ("ready", "taint", "expected"),
    [
        ("False", OUT_OF_SERVICE, True),
        ("Unknown", OUT_OF_SERVICE, True),
        (None, OUT_OF_SERVICE, True),
        ("True", OUT_OF_SERVICE, False),
        ("False", {"key": "node.kubernetes.io/unreachable"}, False),
    ],
)
def test_when_a_node_is_out_of_service(ready, taint, expected):
    conditions = [{"type": "Ready", "status": ready}] if ready else []
    node = Node.from_dict({"spec": {"taints": [taint]}, "status": {"conditions": conditions}})
    assert podgc.is_out_of_service(node) is expected


def test_a_survey_sorts_pods():
    healthy, pending = pod("healthy", node="n", phase="Running"), pod("pending")
    done, lost = pod("done", node="n", phase="Succeeded"), pod("lost", node="gone", deleted=LATE)
    leaving, unbound = pod("leaving", node="n", deleted=LATE), pod("unbound", deleted=LATE)
    candidates = podgc.Candidates({"n"})
    for each in healthy, pending, done, lost, leaving, unbound:
        candidates.add(each)
    assert candidates == podgc.Candidates(
        {"n"}, [done], {"n": [leaving], "": [unbound]}, {"gone": [lost]}
    )


def test_a_node_that_comes_back_starts_its_quarantine_anew():
    quarantine = podgc.Quarantine(40)
    steps = [(0, "ab", ""), (20, "a", ""), (39.9, "ab", ""), (40, "ab", "a"), (80, "b", "b")]
    for now, missing, expired in steps:
        assert quarantine.expired(missing, now) == list(expired)


def test_failing_a_pod_patches_none_of_its_other_conditions():
    running = pod("p", phase="Running", conditions=[{"type": "Ready", "status": "True", "new": 1}])
    assert "conditions" not in podgc.failed_status(running, False, LATE)
    (disruption,) = podgc.failed_status(running, True, LATE)["conditions"]
    assert (disruption.type, disruption.last_transition_time) == ("DisruptionTarget", LATE)


def test_a_namespaces_own_conditions_start_no_pass():
    active = Namespace.from_dict(
        {"metadata": {"name": "a"}, "spec": {"finalizers": ["kubernetes"]}}
    )
    doomed = active.merge({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
    failing = doomed.merge({"status": {"conditions": [{"type": "T", "message": "port 1 reset"}]}})
    emptied = doomed.merge({"spec": {"finalizers": None}})
    for change in (active, doomed), (None, doomed), (doomed, emptied), (doomed, None):
        assert needs_reconcile(*change)
    for change in (None, active), (active, active), (doomed, failing):
        assert not needs_reconcile(*change)
