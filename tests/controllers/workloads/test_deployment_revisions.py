import re

import pytest

from kcm_controllers.workloads.deployment import revisions
from rollouts import PREFIX, deployment, replica_set, rollout, template


def annotated(obj, annotations):
    return obj.merge({"metadata": {"annotations": annotations}})


def test_the_oldest_set_with_the_template_is_current_whatever_its_hash():
    younger, older = replica_set("a", image="new"), replica_set("b", image="new", age=9)
    older = older.merge({"spec": {"template": {"spec": {"volumes": [], "hostNetwork": False}}}})
    other = replica_set("c", age=20)
    state = revisions.arrange(deployment(), [younger, older, other])
    assert (state.current, state.old) == (older, (other, younger))
    assert revisions.arrange(deployment(), [other]).current is None
    assert revisions.arrange(deployment(), [other], mutated_uid="c").current == other


def test_a_new_set_carries_the_template_whole():
    wanted = template("new") | {"future": {"a": 0}}
    applied = "kubectl.kubernetes.io/last-applied-configuration"
    owner = annotated(
        deployment(4, 1, template=wanted, minReadySeconds=3), {"a": "b", applied: "{}"}
    )
    made = revisions.new_replica_set(rollout(owner, None, replica_set("old", 4, revision=6)))
    suffix = made.metadata.labels["pod-template-hash"]
    assert re.fullmatch("[4-9bcdf]{1,10}", suffix)
    assert (made.key, made.controller_ref.uid) == (f"ns/web-{suffix}", "web-uid")
    assert (made.spec.replicas, made.spec.min_ready_seconds) == (1, 3)
    assert made.spec.selector.match_labels == {"app": "web", "pod-template-hash": suffix}
    assert revisions.without_hash(made.spec.template).to_dict() == wanted
    assert made.metadata.annotations == {
        "a": "b",
        PREFIX + "revision": "7",
        PREFIX + "desired-replicas": "4",
        PREFIX + "max-replicas": "5",
    }


def test_the_hash_follows_the_template_and_the_collision_count_alone():
    variants = [
        deployment(),
        deployment(template=template("x")),
        deployment(status={"collisionCount": 1}),
    ]
    assert len(set(map(revisions.template_hash, variants))) == 3
    assert revisions.template_hash(deployment(3)) == revisions.template_hash(deployment())


@pytest.mark.parametrize(
    ("before", "after"), [({}, "1"), ({"revision_history": "0"}, "0,1")], ids=["first", "again"]
)
def test_a_set_that_becomes_current_again_gets_the_next_revision(before, after):
    state = rollout(
        deployment(), replica_set("new", revision=1, **before), replica_set("o", revision=2)
    )
    refreshed = revisions.refreshed_current(state)
    assert refreshed.metadata.annotations == {
        PREFIX + "revision": "3",
        PREFIX + "revision-history": after,
    }
    assert revisions.refreshed_current(state.updated(refreshed)) is None


def test_the_revision_history_drops_its_oldest_entries():
    long = ",".join(map(str, range(1000, 1400)))
    current = replica_set("new", revision=1400, revision_history=long)
    refreshed = revisions.refreshed_current(
        rollout(deployment(), current, replica_set("o", revision=1401))
    )
    kept = refreshed.metadata.annotations[PREFIX + "revision-history"]
    assert kept == ",".join(map(str, range(1001, 1401)))


@pytest.mark.parametrize(
    ("revision", "image", "reason"),
    [
        (0, "two", "DeploymentRollback"),
        (1, "one", "DeploymentRollback"),
        (3, "new", "DeploymentRollbackTemplateUnchanged"),
        (9, "new", "DeploymentRollbackRevisionNotFound"),
    ],
)
def test_rollback_by_annotation(revision, image, reason):
    owner = annotated(deployment(), {"deprecated.deployment.rollback.to": "x", "cause": "new"})
    names = {"new": 3, "one": 1, "two": 2}
    sets = [annotated(replica_set(n, revision=r), {"cause": n}) for n, r in names.items()]
    outcome = revisions.roll_back(rollout(owner, *sets), revision)
    assert (outcome.reason, outcome.failed) == (reason, image == "new")
    assert outcome.deployment.spec.template.to_dict() == template(image)
    assert outcome.deployment.metadata.annotations == {"cause": image}


@pytest.mark.parametrize(
    ("limit", "change", "names"),
    [
        (2, {}, ["r1"]),
        (0, {}, ["r1", "r2", "r10"]),
        (5, {}, []),
        (1, {"spec": {"replicas": 1}}, ["r2"]),
        (1, {"status": {"replicas": 1}}, ["r2"]),
        (1, {"metadata": {"generation": 2}}, ["r2"]),
        (2, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, []),
    ],
)
def test_history_beyond_the_limit_expires(limit, change, names):
    newest, second, first = (replica_set(f"r{n}", revision=n) for n in (10, 2, 1))
    state = rollout(
        deployment(revisionHistoryLimit=limit), None, newest, second, first.merge(change)
    )
    assert [each.name for each in revisions.expired(state)] == names
