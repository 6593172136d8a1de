from collections.abc import Sequence

import pytest

from pyinformer import CustomResource, Model, is_ready, ready_condition
from pyinformer.api import EMPTY, PartialObjectMetadata, Unstructured
from pyinformer.api.core.v1 import ConfigMap, Pod
from pyinformer.api.meta.v1 import Condition


def conditions(*each):
    """Each is written as `Type=Status` or `Type=Status/Reason`."""
    parts = (text.replace("/", "=").split("=") for text in each)
    return {"conditions": [dict(zip(("type", "status", "reason"), p, strict=False)) for p in parts]}


def made(kind, spec=None, status=None, **metadata):
    version, _, name = kind.rpartition("/")
    body = {"metadata": {"name": "x", "generation": 2, **metadata}, "spec": spec, "status": status}
    return Unstructured.of(version, name).from_dict(body)


TWO = {"replicas": 2, "progressDeadlineSeconds": 600}
UP = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], 2)
ROLLED = UP | conditions("Available=True", "Progressing=True/NewReplicaSetAvailable")
CURRENT = UP | {"currentReplicas": 2, "currentRevision": "a", "updateRevision": "a"}
EVERYWHERE = {"observedGeneration": 2, "desiredNumberScheduled": 2, "currentNumberScheduled": 2}
EVERYWHERE |= {"updatedNumberScheduled": 2, "numberReady": 2, "numberAvailable": 2}
HALF = TWO | {"updateStrategy": {"rollingUpdate": {"partition": 1}}}
CRASHING = [{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
CRD, OTHER = "apiextensions.k8s.io/v1/CustomResourceDefinition", "example.com/v1/Thing"

# A problem that begins with "!" is a failure.
CASES = [
    ("apps/v1/Deployment", TWO, ROLLED, ""),
    ("apps/v1/Deployment", TWO, {}, "0 of 2 pods are created"),
    ("apps/v1/Deployment", TWO, ROLLED | {"observedGeneration": 1}, "not seen its latest spec"),
    ("apps/v1/Deployment", TWO, ROLLED | {"updatedReplicas": 1}, "1 of 2 pods are updated"),
    ("apps/v1/Deployment", TWO, ROLLED | {"availableReplicas": 1}, "1 of 2 pods are available"),
    ("apps/v1/Deployment", TWO, ROLLED | {"replicas": 3}, "it has 3 pods"),
    ("apps/v1/Deployment", TWO, UP | conditions("Available=True"), "rollout has not finished"),
    ("apps/v1/Deployment", {"replicas": 0}, {}, "not available"),
    (
        "apps/v1/Deployment",
        TWO,
        conditions("Progressing=False/ProgressDeadlineExceeded"),
        "!Deadline",
    ),
    ("apps/v1/StatefulSet", TWO, CURRENT, ""),
    ("apps/v1/StatefulSet", TWO, CURRENT | {"readyReplicas": 1}, "1 of 2 pods are ready"),
    ("apps/v1/StatefulSet", TWO, CURRENT | {"updateRevision": "b"}, "rollout has not finished"),
    ("apps/v1/StatefulSet", HALF, UP | {"updatedReplicas": 1}, ""),
    ("apps/v1/StatefulSet", HALF, UP | {"updatedReplicas": 0}, "0 of 1 pods are updated"),
    ("apps/v1/StatefulSet", {"updateStrategy": {"type": "OnDelete"}}, {}, ""),
    ("apps/v1/ReplicaSet", TWO, UP | {"fullyLabeledReplicas": 2}, ""),
    ("apps/v1/ReplicaSet", TWO, conditions("ReplicaFailure=True/FailedCreate"), "FailedCreate"),
    ("apps/v1/DaemonSet", {}, EVERYWHERE, ""),
    ("apps/v1/DaemonSet", {}, {"desiredNumberScheduled": 0}, "not seen it yet"),
    ("apps/v1/DaemonSet", {}, EVERYWHERE | {"numberReady": 1}, "1 of 2 pods are ready"),
    ("batch/v1/Job", {}, conditions("Complete=True"), ""),
    ("batch/v1/Job", {}, {"active": 1, "startTime": "2026-01-01T00:00:00Z"}, "not completed"),
    ("batch/v1/Job", {}, conditions("Failed=True/BackoffLimitExceeded"), "!BackoffLimit"),
    ("v1/Pod", {}, {"phase": "Running"} | conditions("Ready=True"), ""),
    ("v1/Pod", {}, {"phase": "Succeeded"} | conditions("Ready=False"), ""),
    ("v1/Pod", {}, {"phase": "Running"}, "running, but not ready"),
    ("v1/Pod", {}, {"phase": "Running", "containerStatuses": CRASHING}, "!app keeps crashing"),
    ("v1/Pod", {}, {"phase": "Failed"}, "!its phase is Failed"),
    ("v1/Pod", {}, conditions("PodScheduled=False/Unschedulable"), "Unschedulable"),
    ("v1/PersistentVolumeClaim", {}, {"phase": "Bound"}, ""),
    ("v1/PersistentVolumeClaim", {}, {"phase": "Pending"}, "not bound"),
    ("v1/Service", {"type": "LoadBalancer", "clusterIP": "10.0.0.2"}, {}, ""),
    ("v1/Service", {"type": "LoadBalancer"}, {}, "no cluster IP"),
    (CRD, {}, conditions("Established=True"), ""),
    (CRD, {}, conditions("NamesAccepted=False/PluralConflict"), "!PluralConflict"),
    (CRD, {}, conditions("Established=False/Installing"), "not established"),
    (CRD, {}, conditions("Established=False/NotAccepted"), "!NotAccepted"),
    ("batch/v1/Job", {}, conditions("Suspended=True"), "not completed"),
    (OTHER, {}, None, ""),
    (OTHER, {}, conditions("Ready=True"), ""),
    (OTHER, {}, conditions("Ready=Unknown/Starting"), "Ready is Unknown: Starting"),
    (OTHER, {}, conditions("Ready=True", "Reconciling=True"), "Reconciling is True"),
    (OTHER, {}, conditions("Stalled=True/BadSpec"), "!BadSpec"),
    (
        OTHER,
        {},
        {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]},
        "earlier generation",
    ),
    (OTHER, {}, {"conditions": ["odd", None], "observedGeneration": "abc"}, ""),
    (OTHER, {}, "text", ""),
]


@pytest.mark.parametrize(("kind", "spec", "status", "problem"), CASES)
def test_the_rules(kind, spec, status, problem):
    obj = made(kind, spec, status)
    condition = ready_condition([obj])
    assert (is_ready(obj), condition.status) == (not problem, str(not problem))
    assert problem.removeprefix("!") in condition.message
    assert (condition.reason == "ChildFailed") == problem.startswith("!")


def test_the_first_child_that_is_not_ready_is_named():
    leaving = made("v1/Secret", deletionTimestamp="2026-01-01T00:00:00Z")
    condition = ready_condition(iter([ConfigMap(), leaving, Pod()]), type="Up")
    assert (condition.type, condition.reason) == ("Up", "ChildNotReady")
    assert condition.message == "Secret x: it is being deleted"
    assert ready_condition([]).reason == "ChildrenReady"


def test_a_kind_that_declares_conditions_must_have_been_reported_on():
    class Status(Model):
        conditions: Sequence[Condition] = EMPTY

    class Thing(CustomResource[None, Status], group="ready.example.com", version="v1"): ...

    assert not is_ready(Thing())
    assert is_ready(Thing.from_dict({"status": conditions("Ready=True")}))


def test_metadata_alone_cannot_tell():
    with pytest.raises(TypeError, match="needs a whole object"):
        is_ready(PartialObjectMetadata.of(Pod)())
