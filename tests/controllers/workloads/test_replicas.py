import pytest

from kcm_controllers.workloads.pod_writes import pod_from_template
from kcm_controllers.workloads.replicas import decisions
from kcm_controllers.workloads.replicas.decisions import in_deletion_order
from pyinformer.api.core.v1 import Pod, PodTemplateSpec
from rollouts import NOW, ago, replica_set


def pod(uid="p", node="n", phase="Running", ready=100, age=1000, cost=0, restarts=0, sidecar=0):
    condition = {"type": "Ready", "status": str(bool(ready)), "lastTransitionTime": ago(ready)}
    return Pod(
        metadata={
            "uid": uid,
            "creationTimestamp": ago(age),
            "annotations": {"controller.kubernetes.io/pod-deletion-cost": str(cost)},
        },
        spec={"nodeName": node, "initContainers": [{"name": "side", "restartPolicy": "Always"}]},
        status={
            "phase": phase,
            "conditions": [condition],
            "containerStatuses": [{"restartCount": restarts}],
            "initContainerStatuses": [{"name": "side", "restartCount": sidecar}],
        },
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"node": ""}, {"phase": "Pending"}),
        ({"phase": "Pending"}, {"phase": "Unknown", "ready": 0}),
        ({"phase": "Unknown"}, {"ready": 0}),
        ({"ready": 0}, {"cost": -5}),
        ({"cost": -5}, {"node": "crowded"}),
        ({"node": "crowded"}, {"ready": 1}),
        ({"ready": 1}, {"restarts": 9}),
        ({"restarts": 1}, {"sidecar": 9}),
        ({"sidecar": 1}, {"age": 1}),
        ({"age": 1}, {}),
    ],
    ids=str,
)
def test_each_criterion_outranks_the_next(first, second):
    pods = [pod("a", **second), pod("z", **first)]
    assert [p.uid for p in in_deletion_order(pods, [pod(node="crowded")], NOW)] == ["z", "a"]


def test_similar_ages_are_ordered_by_uid():
    pods = [pod("z", ready=70), pod("a", ready=130)]
    assert [p.uid for p in in_deletion_order(pods, [], NOW)] == ["a", "z"]


def test_status_counts_and_the_timer_for_availability():
    owner = replica_set("rs").merge({"spec": {"minReadySeconds": 30}})
    labelled = pod(ready=30).merge({"metadata": {"labels": owner.spec.template.metadata.labels}})
    pods = [labelled, pod(ready=10), pod(ready=25), pod(ready=0)]
    found = decisions.status_of(owner, pods, None, NOW)
    assert (found.replicas, found.fully_labeled_replicas) == (4, 1)
    assert (found.ready_replicas, found.available_replicas) == (3, 1)
    assert decisions.seconds_until_more_available(owner, pods, NOW) == 5
    assert decisions.seconds_until_more_available(owner, [labelled], NOW) is None


def test_the_first_failure_stays_until_a_success():
    owner = replica_set("rs")
    for message in "first", "second":
        failure = decisions.Failure("FailedCreate", RuntimeError(message))
        owner = owner.replace(status=decisions.status_of(owner, [], failure, NOW))
    assert [(c.reason, c.message) for c in owner.status.conditions] == [("FailedCreate", "first")]
    assert decisions.status_of(owner, [], None, NOW).conditions == ()


def test_a_pod_takes_unknown_fields_from_its_template_but_no_identity():
    metadata = {"name": "x", "namespace": "y", "uid": "z", "finalizers": ["a/b"], "future": 1}
    spec = {"containers": [{"name": "c", "future": {"zero": 0}}]}
    owner = replica_set("rs").merge({"metadata": {"namespace": "ns"}})
    made = pod_from_template(PodTemplateSpec(metadata=metadata, spec=spec), owner)
    assert (made.spec.to_dict(), made.controller_ref.uid) == (spec, "rs")
    assert made.metadata.replace(owner_references=None).to_dict() == {
        "generateName": "rs-",
        "namespace": "ns",
        "finalizers": ["a/b"],
        "future": 1,
    }


@pytest.mark.parametrize(("year", "available"), [("0000", 1), ("0002", 1), ("9999", 0)])
def test_a_pod_that_is_ready_since_an_odd_year_is_counted(year, available):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"{year}-12-31T23:59:59Z"}
    pods = [pod().merge({"status": {"conditions": [ready]}})]
    owner = replica_set("rs").merge({"spec": {"minReadySeconds": 2**31 - 1}})
    assert decisions.status_of(owner, pods, None, NOW).available_replicas == available
    assert in_deletion_order(pods, [], NOW) == pods
