"""Each check passes a sound history, and fails one that differs from it in one point."""

import pytest

from tests.faults.invariants import LEASE, Invariants, Violation
from tests.faults.memory import is_flat

GOING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}


def put(kind, name, owner=None, spec=None, status=None, **metadata):
    """A step that stores an object, whose UID is its name."""
    references = {"ownerReferences": [{"uid": owner}]} if owner else {}
    metadata = {"name": name, "uid": name, **references, **metadata}
    obj = {"kind": kind, "metadata": metadata, "spec": spec or {}, "status": status or {}}
    return lambda checks: checks.changed(checks.objects.get(name), obj)


def remove(name):
    return lambda checks: checks.changed(checks.objects[name], None)


def ask_to_remove(name):
    return lambda checks: (checks.deleted_by_user.add(name), remove(name)(checks))


def collect(name):
    return lambda checks: checks.collected(name)


def job(**status):
    return put("Job", "job", spec={"completions": 2}, status=status)


def ended(name, phase):
    return put("Pod", name, "job", status={"phase": phase})


def kept_for(claim):
    return put("PersistentVolume", "pv", spec={"claimRef": {"uid": claim}})


def bound(claim):
    return put("PersistentVolumeClaim", claim, spec={"volumeName": "pv"})


def node(name, cidr):
    return put("Node", name, spec={"podCIDRs": [cidr]})


def held_by(identity):
    return put("Lease", LEASE, spec={"holderIdentity": identity})


def write(identity):
    return lambda checks: checks.write_began(identity, "a write")


FAMILY = [put("Secret", "owner"), put("ConfigMap", "child", "owner"), put("Pod", "pod", "owner")]
FOREGROUND = put("Secret", "owner", **GOING, finalizers=["foregroundDeletion"])
ORPHANING = put("Secret", "owner", **GOING, finalizers=["orphan"])
RAN = [job(), ended("a", "Succeeded"), ended("b", "Failed"), ask_to_remove("a")]
LED = [held_by("a"), write("a")]

# What the complaint says, a common beginning, a sound end, and an unsound one.
HISTORIES = [
    ("lives", FAMILY, [remove("owner"), remove("child")], [remove("child")]),
    ("lives", FAMILY, [ask_to_remove("child")], [put("ConfigMap", "child", "owner", **GOING)]),
    ("lives", FAMILY, [FOREGROUND, remove("child")], [ORPHANING, remove("child")]),
    ("lives", FAMILY, [remove("pod")], [remove("pod"), collect("pod")]),
    (
        "lives",
        FAMILY,
        [remove("owner"), collect("pod"), remove("pod")],
        [collect("pod"), remove("pod")],
    ),
    ("no owner", [put("ConfigMap", "a")], [ask_to_remove("a")], [remove("a")]),
    ("counts 2 Succeeded", RAN, [job(succeeded=1)], [job(succeeded=2)]),
    ("counts 2 Failed", RAN, [job(failed=1)], [job(failed=2)]),
    ("counts 0", RAN, [job(succeeded=1, failed=1, **COMPLETE)], [job(failed=1, **COMPLETE)]),
    ("more pods", [*RAN, ended("c", "Succeeded")], [job()], [ended("d", "Succeeded"), job()]),
    ("not kept", [kept_for("a"), bound("a")], [bound("a")], [bound("b")]),
    ("not kept", [kept_for("a")], [kept_for("b"), bound("b")], [bound("b")]),
    ("taken from", [kept_for("a"), bound("a")], [kept_for("a")], [kept_for("b")]),
    (
        "which Node a",
        [node("a", "10.0.0.0/24")],
        [node("b", "10.0.1.0/24")],
        [node("b", "10.0.0.0/23")],
    ),
    ("which Node a", [node("a", "::/64")], [remove("a"), node("b", "::/64")], [node("b", "::/64")]),
    ("a began", LED, [held_by("b"), write("b")], [held_by("b"), write("a")]),
    ("a began", LED, [held_by("a"), write("a")], [held_by(""), write("a")]),
    ("a standby", LED, [held_by("b"), held_by("c"), held_by("b"), write("b")], [write(None)]),
]


def play(steps):
    checks = Invariants()
    for step in steps:
        step(checks)


@pytest.mark.parametrize(("complaint", "beginning", "sound", "unsound"), HISTORIES)
def test_a_violation_is_told_from_a_sound_history(complaint, beginning, sound, unsound):
    play([*beginning, *sound])
    with pytest.raises(Violation, match=complaint):
        play([*beginning, *unsound])


@pytest.mark.parametrize(
    ("samples", "flat"),
    [
        ([50, 80, 99, *[100] * 6], True),
        ([*[100] * 7, 150, 100], True),
        ([100 + minute * 0.25 for minute in range(30)], False),
    ],
    ids=["warming up", "a spike", "a slow leak"],
)
def test_the_rule_for_memory(samples, flat):
    assert is_flat(samples) is flat
