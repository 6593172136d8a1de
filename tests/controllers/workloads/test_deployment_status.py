import pytest

from kcm_controllers.workloads.deployment import status
from pyinformer.api import equivalent, find_condition
from rollouts import NOW, ago, deployment, replica_set, rollout

STUCK = {"replicas": 3, "updatedReplicas": 1, "readyReplicas": 2, "availableReplicas": 2}


def progressing(reason, age, **counts):
    times = {"lastUpdateTime": ago(age), "lastTransitionTime": ago(9999)}
    return {
        **counts,
        "conditions": [{"type": "Progressing", "status": "True", "reason": reason, **times}],
    }


def judge(state):
    return status.with_progressing_condition(
        state, status.with_counts(state, state.deployment.status, NOW), NOW
    )


def test_counts_and_availability():
    state = rollout(deployment(4, 1, 1), replica_set("new", 2, 0), replica_set("old", 3))
    counted = status.with_counts(state, state.deployment.status, NOW)
    assert counted.replace(conditions=None).to_dict() == {
        "observedGeneration": 1,
        "replicas": 5,
        "updatedReplicas": 2,
        "readyReplicas": 3,
        "availableReplicas": 3,
        "unavailableReplicas": 2,
    }
    assert counted.conditions[0].reason == "MinimumReplicasAvailable"
    assert equivalent(status.with_counts(state, counted, ago(-60)), counted)
    worse = rollout(state.deployment, state.current, replica_set("old", 3, 2))
    assert status.with_counts(worse, counted, NOW).conditions[0].status == "False"


@pytest.mark.parametrize(
    ("before", "new", "old", "reason", "updated"),
    [
        (progressing("ReplicaSetUpdated", 5, **STUCK), (2,), 0, "NewReplicaSetAvailable", 0),
        (progressing("ReplicaSetUpdated", 700, **STUCK), (1,), 2, "ReplicaSetUpdated", 0),
        (progressing("ReplicaSetUpdated", 599, **STUCK), (1, 0), 2, "ReplicaSetUpdated", 599),
        (progressing("ReplicaSetUpdated", 601, **STUCK), (1, 0), 2, "ProgressDeadlineExceeded", 0),
        (progressing("NewReplicaSetAvailable", 700), (2, 0), 0, "NewReplicaSetAvailable", 700),
    ],
    ids=["completes", "advances", "waits", "times out", "a lost pod is no rollout"],
)
def test_verdict(before, new, old, reason, updated):
    state = rollout(
        deployment(2, 1, status=before), replica_set("new", *new), replica_set("old", old)
    )
    condition = find_condition(judge(state).conditions, "Progressing")
    assert (condition.reason, condition.last_update_time) == (reason, ago(updated))
    assert condition.last_transition_time == (NOW if condition.status == "False" else ago(9999))


def test_without_a_deadline_there_is_no_progress_condition():
    owner = deployment(
        status=progressing("ReplicaSetUpdated", 5), progressDeadlineSeconds=2**31 - 1
    )
    assert [c.type for c in judge(rollout(owner, None)).conditions] == ["Available"]


@pytest.mark.parametrize(
    ("reason", "paused", "after", "seconds_left"),
    [
        ("ReplicaSetUpdated", False, "ReplicaSetUpdated", 100),
        ("ReplicaSetUpdated", True, "DeploymentPaused", 600),
        ("DeploymentPaused", False, "DeploymentResumed", 600),
        ("ProgressDeadlineExceeded", True, "ProgressDeadlineExceeded", None),
    ],
)
def test_a_pause_stops_the_deadline(reason, paused, after, seconds_left):
    owner = deployment(status=progressing(reason, 500), paused=paused)
    noted = status.with_paused_condition(owner, NOW)
    assert noted.conditions[0].reason == after
    assert status.seconds_to_deadline(owner, noted, NOW) == seconds_left


def test_a_replica_failure_is_passed_up_and_cleared():
    def failing(name):
        condition = {"type": "ReplicaFailure", "status": "True", "message": name}
        return replica_set(name).merge({"status": {"conditions": [condition]}})

    owner = deployment()
    failed = status.with_replica_failure(
        rollout(owner, failing("new"), failing("old")), owner.status
    )
    assert [(c.type, c.message) for c in failed.conditions] == [("ReplicaFailure", "new")]
    assert not status.with_replica_failure(rollout(owner, replica_set("new")), failed).conditions
