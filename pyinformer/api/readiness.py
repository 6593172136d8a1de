"""Whether an object has reached the state that its spec asks for.

The rules are those of kstatus, from sigs.k8s.io/cli-utils. kstatus asks only whether a controller
has caught up, so it also passes a Job that is still running, a Pod that has failed, and a custom
resource on which no one has reported. Nothing may go ahead on those, so they are not ready here.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pyinformer.api.custom import CustomResource
from pyinformer.api.dynamic import PartialObjectMetadata
from pyinformer.api.internal import fields_of, is_terminating
from pyinformer.api.kinds import Resource
from pyinformer.api.meta.v1 import Condition
from pyinformer.api.model import Model

_MAX_MESSAGE = 1024
_NO_DEADLINE = 2**31 - 1


class _Problem(NamedTuple):
    text: str
    is_failure: bool = False


class _Json:
    """An object's JSON, in which a value of an unexpected shape counts as absent."""

    def __init__(self, obj: Resource) -> None:
        self._data = obj.to_dict()

    def get(self, path: str, default: Any) -> Any:
        value: Any = self._data
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, type(default)) else default

    def condition(self, type: str, status: str | None = None) -> dict[str, Any]:
        """It is empty unless there is a condition of that type, with that status if given."""
        for each in self.get("status.conditions", []):
            if isinstance(each, dict) and each.get("type") == type:
                return each if status in (None, each.get("status")) else {}
        return {}


_Problems = Iterator[_Problem]


def _told_by(condition: dict[str, Any], *, is_failure: bool = False) -> _Problem:
    why = condition.get("message") or condition.get("reason")
    text = f"{condition['type']} is {condition.get('status')}"
    return _Problem(f"{text}: {why}" if why else text, is_failure)


def _shortfalls(obj: _Json, wanted: int, **states: str) -> _Problems:
    """`states` gives the status field that counts the pods in each state."""
    for state, field in states.items():
        if (count := obj.get(f"status.{field}", 0)) < wanted:
            yield _Problem(f"{count} of {wanted} pods are {state}")


def _replicas(obj: _Json, **states: str) -> _Problems:
    wanted = obj.get("spec.replicas", 1)
    yield from _shortfalls(obj, wanted, created="replicas", **states)
    if (present := obj.get("status.replicas", 0)) > wanted:
        yield _Problem(f"it has {present} pods, and should have {wanted}")


def _deployment(obj: _Json) -> _Problems:
    progress = obj.condition("Progressing")
    if progress.get("reason") == "ProgressDeadlineExceeded":
        yield _told_by(progress, is_failure=True)
    yield from _replicas(
        obj, updated="updatedReplicas", ready="readyReplicas", available="availableReplicas"
    )
    has_deadline = obj.get("spec.progressDeadlineSeconds", _NO_DEADLINE) != _NO_DEADLINE
    if has_deadline and progress.get("reason") != "NewReplicaSetAvailable":
        yield _Problem("its rollout has not finished")
    if not obj.condition("Available", "True"):
        yield _Problem("it is not available")


def _stateful_set(obj: _Json) -> _Problems:
    if obj.get("spec.updateStrategy.type", "") == "OnDelete":
        return  # Its pods are someone else's to replace.
    yield from _replicas(obj, ready="readyReplicas")
    wanted = obj.get("spec.replicas", 1)
    if (partition := obj.get("spec.updateStrategy.rollingUpdate.partition", -1)) >= 0:
        yield from _shortfalls(obj, wanted - partition, updated="updatedReplicas")
    elif obj.get("status.currentRevision", "") != obj.get("status.updateRevision", ""):
        yield _Problem("its rollout has not finished")
    else:
        yield from _shortfalls(obj, wanted, current="currentReplicas")


def _replica_set(obj: _Json) -> _Problems:
    if refused := obj.condition("ReplicaFailure", "True"):
        yield _told_by(refused)
    yield from _replicas(
        obj, labelled="fullyLabeledReplicas", ready="readyReplicas", available="availableReplicas"
    )


def _daemon_set(obj: _Json) -> _Problems:
    if not obj.get("status.observedGeneration", 0):
        yield _Problem("its controller has not seen it yet")
    yield from _shortfalls(
        obj,
        obj.get("status.desiredNumberScheduled", 0),
        scheduled="currentNumberScheduled",
        updated="updatedNumberScheduled",
        ready="numberReady",
        available="numberAvailable",
    )


def _job(obj: _Json) -> _Problems:
    if failed := obj.condition("Failed", "True"):
        yield _told_by(failed, is_failure=True)
    if not obj.condition("Complete", "True"):
        yield _Problem("it has not completed")


def _pod(obj: _Json) -> _Problems:
    phase = obj.get("status.phase", "Pending")
    if phase == "Succeeded" or (phase == "Running" and obj.condition("Ready", "True")):
        return
    for container in obj.get("status.containerStatuses", []):
        match container:
            case {"name": name, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}:
                yield _Problem(f"its container {name} keeps crashing", is_failure=True)
    if unscheduled := obj.condition("PodScheduled", "False"):
        yield _told_by(unscheduled)
    text = "it is running, but not ready" if phase == "Running" else f"its phase is {phase}"
    yield _Problem(text, is_failure=phase == "Failed")


def _claim(obj: _Json) -> _Problems:
    if obj.get("status.phase", "") != "Bound":
        yield _Problem("it is not bound")


def _service(obj: _Json) -> _Problems:
    if obj.get("spec.type", "") == "LoadBalancer" and not obj.get("spec.clusterIP", ""):
        yield _Problem("it has no cluster IP")


def _definition(obj: _Json) -> _Problems:
    if refused := obj.condition("NamesAccepted", "False"):
        yield _told_by(refused, is_failure=True)
    if (refused := obj.condition("Established", "False")) and refused.get("reason") != "Installing":
        yield _told_by(refused, is_failure=True)
    if not obj.condition("Established", "True"):
        yield _Problem("it is not established")


def _any_other(obj: _Json) -> _Problems:
    if not (ready := obj.condition("Ready")):
        return
    generation = obj.get("metadata.generation", 0)
    if ready.get("status") != "True":
        yield _told_by(ready)
    elif generation and (ready.get("observedGeneration") or generation) != generation:
        yield _Problem("its Ready condition is about an earlier generation")


_RULES: dict[tuple[str, str], Callable[[_Json], _Problems]] = {
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Pod"): _pod,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("batch", "Job"): _job,
}


def _expects_a_report(obj: Resource) -> bool:
    status = obj.status if isinstance(obj, CustomResource) else None
    names = fields_of(type(status)) if isinstance(status, Model) else ()
    return "conditions" in names or "observed_generation" in names


def _problems(obj: Resource) -> _Problems:
    """The first is the one that tells most."""
    if not isinstance(obj, Resource) or isinstance(obj, PartialObjectMetadata):
        raise TypeError(f"readiness needs a whole object with its status, not {obj!r}")
    data = _Json(obj)
    if is_terminating(obj):
        yield _Problem("it is being deleted")
    generation = data.get("metadata.generation", 0)
    if generation and data.get("status.observedGeneration", generation) != generation:
        yield _Problem("its controller has not seen its latest spec")
    if stalled := data.condition("Stalled", "True"):
        yield _told_by(stalled, is_failure=True)
    if reconciling := data.condition("Reconciling", "True"):
        yield _told_by(reconciling)
    if not data.get("status", {}) and _expects_a_report(obj):
        yield _Problem("its controller has not seen it yet")
    yield from _RULES.get((obj.resource_type.group, obj.resource_type.kind), _any_other)(data)


def is_ready(obj: Resource) -> bool:
    """Whether `obj`, as the server or a cache gave it, has reached what its spec asks for.

    Workloads, Pods, claims and CRDs have rules of their own. Any other kind goes by
    `observedGeneration` and by the conditions `Ready`, `Reconciling` and `Stalled`.
    """
    return next(_problems(obj), None) is None


def ready_condition(children: Iterable[Resource], *, type: str = "Ready") -> Condition:
    """A condition that is true if every child `is_ready`, and else names the first that is not.

    Its reason is `ChildrenReady`, `ChildNotReady`, or `ChildFailed` if that child has given up.
    """
    for child in children:
        for problem in _problems(child):
            reason = "ChildFailed" if problem.is_failure else "ChildNotReady"
            message = f"{child.resource_type.kind} {child.name}: {problem.text}"
            return Condition(
                type=type, status="False", reason=reason, message=message[:_MAX_MESSAGE]
            )
    return Condition(type=type, status="True", reason="ChildrenReady", message="")
