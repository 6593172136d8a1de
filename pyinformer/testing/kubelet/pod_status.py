"""What a simulated kubelet reports of a pod."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from pyinformer.api import set_condition
from pyinformer.api.core.v1 import (
    Container,
    ContainerState,
    ContainerStateRunning,
    ContainerStateTerminated,
    ContainerStateWaiting,
    ContainerStatus,
    HostIP,
    Pod,
    PodCondition,
    PodIP,
    PodStatus,
)


@dataclass(frozen=True, kw_only=True)
class PodBehaviour:
    """How a simulated pod behaves. Times are seconds since its node saw it; None means never.

    When the containers exit, the restart policy decides: the pod succeeds, fails, or stays in a
    crash loop with one restart.
    """

    start_after: float | None = 0
    ready_after: float | None = 0
    exit_after: float | None = None
    exit_code: int = 0
    fail_after: float | None = None
    """The node fails the pod, whatever its restart policy: a rejection if it has not started by
    then, else an eviction."""
    stop_after: float | None = 0
    """Counted from when the node saw the deletion; until then the pod is Terminating."""


def _reached(moment: float | None, age: float) -> bool:
    return moment is not None and age >= moment


def seconds_to_next_change(behaviour: PodBehaviour, age: float) -> float | None:
    moments = (
        behaviour.start_after,
        behaviour.ready_after,
        behaviour.exit_after,
        behaviour.fail_after,
    )
    return min((m - age for m in moments if m is not None and m > age), default=None)


def status_at(
    pod: Pod, behaviour: PodBehaviour, age: float, addresses: tuple[str, str], now: datetime
) -> PodStatus:
    """The status after `age` seconds. `addresses` are the node's and the pod's."""
    status = pod.status.replace(start_time=pod.status.start_time or now)
    was_running = pod.status.phase == "Running"
    if _reached(behaviour.fail_after, age):
        if not was_running:
            return status.replace(phase="Failed", reason="OutOfcpu", message="Pod was rejected")
        status = status.replace(reason="Evicted", message="The node was low on resources")
        return _describe(pod, status, "Failed", _exited(137, now), now)
    status = status.replace(host_ip=addresses[0], host_ips=[HostIP(ip=addresses[0])])
    if not (was_running or _reached(behaviour.start_after, age)):
        return _describe(pod, status, "Pending", _waiting("ContainerCreating"), now)
    # A host-network pod gets its own address too, since Endpoints refuse the node's loopback one.
    address = pod.status.pod_ip or addresses[1]
    status = status.replace(pod_ip=address, pod_ips=[PodIP(ip=address)])
    if _reached(behaviour.exit_after, age):
        code, policy = behaviour.exit_code, pod.spec.restart_policy
        if policy == "Always" or (policy == "OnFailure" and code):
            return _describe(pod, status, "Running", _waiting("CrashLoopBackOff"), now, restarts=1)
        return _describe(pod, status, "Failed" if code else "Succeeded", _exited(code, now), now)
    states = (container.state.running for container in pod.status.container_statuses)
    running = ContainerState(running=next(states, None) or ContainerStateRunning(started_at=now))
    return _describe(
        pod, status, "Running", running, now, ready=_reached(behaviour.ready_after, age)
    )


def stopped_status(pod: Pod, now: datetime) -> PodStatus:
    """The status of a pod whose containers were stopped because it is being deleted."""
    return _describe(pod, pod.status, "Failed", _exited(143, now), now)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _waiting(reason: str) -> ContainerState:
    return ContainerState(waiting=ContainerStateWaiting(reason=reason))


def _exited(code: int, now: datetime) -> ContainerState:
    reason = "Error" if code else "Completed"
    return ContainerState(
        terminated=ContainerStateTerminated(exit_code=code, reason=reason, finished_at=now)
    )


def _describe(
    pod: Pod,
    status: PodStatus,
    phase: str,
    state: ContainerState,
    now: datetime,
    *,
    ready: bool = False,
    restarts: int = 0,
) -> PodStatus:
    restarts = max([restarts, *(known.restart_count for known in pod.status.container_statuses)])

    has_run = phase != "Pending"

    def report(container: Container) -> ContainerStatus:
        return ContainerStatus(
            name=container.name,
            image=container.image,
            image_id=f"{container.image}@sha256:{_digest(container.image)}" if has_run else None,
            container_id=f"simulated://{_digest(pod.uid + container.name)}" if has_run else None,
            ready=ready,
            started=state.running is not None,
            restart_count=restarts,
            state=state,
        )

    met = {condition.type for condition in status.conditions if condition.status == "True"}
    gates_open = all(gate.condition_type in met for gate in pod.spec.readiness_gates)
    conditions = status.conditions
    for name, holds in {
        "PodReadyToStartContainers": phase == "Running",
        "Initialized": True,
        "Ready": ready and gates_open,
        "ContainersReady": ready,
        "PodScheduled": True,
    }.items():
        conditions = set_condition(conditions, PodCondition(type=name, status=str(holds)), now)
    return status.replace(
        phase=phase,
        conditions=conditions,
        container_statuses=[report(container) for container in pod.spec.containers],
    )
