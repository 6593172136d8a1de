import pytest

from kcm_controllers.policy.disruption.budget import evictions, failed_status, status_of
from kcm_controllers.policy.disruption.controller import seconds_until_stale
from policy_objects import NOW, ago, budget
from pyinformer.api import equivalent
from workloads import bare_pod

DELETED = {"metadata": {"deletionTimestamp": ago(0)}}


def pods(states):
    """`r` is ready, `u` unready and `t` ready but terminating. They are named 0, 1, and so on."""
    return [
        bare_pod(str(index))
        .merge({"status": {"conditions": [{"type": "Ready", "status": str(state != "u")}]}})
        .merge(DELETED if state == "t" else {})
        for index, state in enumerate(states)
    ]


@pytest.mark.parametrize(
    ("spec", "states", "scale", "numbers"),
    [
        ({"minAvailable": 2}, "rrrut", 9, (5, 2, 3, 1)),
        ({"minAvailable": 4}, "rrr", 9, (3, 4, 3, 0)),
        ({"minAvailable": 0}, "", 0, (0, 0, 0, 0)),
        ({"minAvailable": "50%"}, "rrrrr", 7, (7, 4, 5, 1)),
        ({"minAvailable": "100%"}, "rrrr", 3, (3, 3, 4, 1)),
        ({"maxUnavailable": "1%"}, "rrr", 3, (3, 2, 3, 1)),
        ({"maxUnavailable": 0}, "rrr", 3, (3, 3, 3, 0)),
        ({"maxUnavailable": 9}, "rru", 3, (3, 0, 2, 2)),
        ({"maxUnavailable": 1}, "rr", 0, (0, 0, 2, 0)),
        ({}, "rr", 0, (0, 0, 2, 0)),
    ],
)
def test_expected_desired_healthy_and_allowed(spec, states, scale, numbers):
    s = status_of(budget(**spec), pods(states), scale, NOW)
    assert (s.expected_pods, s.desired_healthy, s.current_healthy, s.disruptions_allowed) == numbers
    assert s.conditions[0].status == str(numbers[3] > 0)


def test_a_granted_eviction_counts_until_the_pod_goes_or_two_minutes_pass():
    granted = {"0": ago(119), "1": ago(120), "2": ago(1), "gone": ago(1)}
    pdb = budget(minAvailable=1).merge({"status": {"disruptedPods": granted}})
    status = status_of(pdb, pods("rrtr"), 0, NOW)
    assert (list(status.disrupted_pods), status.current_healthy) == (["0"], 2)
    assert [pod.name for pod in evictions(pdb, pods("rrtr"), NOW)[1]] == ["1"]


def test_a_status_settles_keeps_unknown_fields_and_fails_closed():
    pdb = budget(minAvailable=1).merge({"metadata": {"generation": 3}, "status": {"new": 1}})
    pdb = pdb.replace(status=status_of(pdb, pods("rr"), 0, NOW))
    assert pdb.status.to_dict()["new"] == 1
    assert equivalent(status_of(pdb, pods("rr"), 0, NOW.replace(hour=1)), pdb.status)
    failed = failed_status(pdb, "why", NOW)
    assert (failed.disruptions_allowed, failed.current_healthy) == (0, 2)
    assert [(c.status, c.reason) for c in failed.conditions] == [("False", "SyncFailed")]


@pytest.mark.parametrize(
    ("mark", "change", "wait"),
    [
        ({}, {}, 90),
        ({"lastTransitionTime": ago(500)}, {}, 0),
        ({"lastTransitionTime": None}, {}, 0),
        ({"status": "False"}, {}, None),
        ({"type": "Ready"}, {}, None),
        ({"reason": "TerminationByKubelet"}, {}, None),
        ({}, DELETED, None),
        ({}, {"status": {"phase": "Failed"}}, None),
    ],
)
def test_when_a_mark_is_stale(mark, change, wait):
    mark = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": ago(30), **mark}
    pod = bare_pod("a").merge({"status": {"conditions": [mark]}}).merge(change)
    assert seconds_until_stale(pod, NOW) == wait
