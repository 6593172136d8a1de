"""Computes a replica count from one metric's samples.

Values are in milli-units. Ratios are floats, as in the Go binary, so that both round alike and a
hand-over rescales nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from kcm_controllers.common.pods import is_ready, is_sidecar, is_terminating
from kcm_controllers.policy.pod_resources import pod_requests
from pyinformer.api import find_condition
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscalerBehavior, HPAScalingRules
from pyinformer.api.core.v1 import Pod

_MAX_REPLICAS = 2**31 - 1
_NO_PODS = "no pods returned by selector while calculating replica count"


class AutoscalerSettings(NamedTuple):
    """The flags and feature gates that all autoscalers share. Times are in seconds."""

    sync_period: float = 15
    tolerance: float = 0.1
    downscale_stabilization: float = 300
    cpu_initialization_period: float = 300
    initial_readiness_delay: float = 30
    own_tolerances: bool = False
    """Whether an autoscaler's `behavior` may set its tolerance for each direction."""
    pod_level_requests: bool = True
    tracks_generations: bool = False
    """Whether the status and its conditions have an `observedGeneration`."""
    wakes_any_zero: bool = True
    """Whether `minReplicas: 0` is enough to scale a target up from zero, as it is before 1.36."""
    marks_own_zero: bool = False
    """Whether the `ScaledToZero` condition tells the autoscaler's zero from a person's."""


class MetricError(Exception):
    """No replica count can be computed. The message goes into a condition and an Event."""


class Sample(NamedTuple):
    value: int
    taken: datetime | None = None
    window: float = 0


class Estimate(NamedTuple):
    replicas: int
    value: int
    """The measured value, which is an average per pod unless the target is a total."""
    utilization: int | None = None


@dataclass(frozen=True)
class ScaleTarget:
    """The scaled workload and its pods, as one sync sees them."""

    spec_replicas: int
    status_replicas: int
    pods: Sequence[Pod]
    now: datetime
    settings: AutoscalerSettings
    behavior: HorizontalPodAutoscalerBehavior | None = None

    def tolerates(self, ratio: float) -> bool:
        behavior = self.behavior if self.settings.own_tolerances else None
        down, up = (behavior.scale_down, behavior.scale_up) if behavior else (None, None)
        return 1 - self._tolerance(down) <= ratio <= 1 + self._tolerance(up)

    def _tolerance(self, rules: HPAScalingRules | None) -> float:
        if rules is None or rules.tolerance is None:
            return self.settings.tolerance
        return float(min(rules.tolerance.as_fraction(), Fraction(2**63)))


class _PodGroups(NamedTuple):
    """The usable samples, and the pods sorted into ready, missing a sample, and unready."""

    measured: dict[str, int]
    ready: int
    missing: list[str]
    unready: list[str]


def by_total(workload: ScaleTarget, total: int, target: int) -> Estimate:
    """Estimates replicas for an object or external metric with a `value` target."""
    ratio = total / target
    if not workload.spec_replicas:
        return Estimate(_round_up(ratio), total)
    if workload.tolerates(ratio):
        return Estimate(workload.spec_replicas, total)
    if not workload.pods:
        raise MetricError(f"unable to calculate ready pods: {_NO_PODS}")
    ready = sum(pod.status.phase == "Running" and is_ready(pod) for pod in workload.pods)
    return Estimate(_round_up(ratio * ready), total)


def by_average_of_total(workload: ScaleTarget, total: int, target: int) -> Estimate:
    """Estimates replicas for an object or external metric with an `averageValue` target."""
    is_close = workload.status_replicas and workload.tolerates(
        total / (target * workload.status_replicas)
    )
    replicas = workload.status_replicas if is_close else _round_up(total / target)
    return Estimate(replicas, math.ceil(total / max(workload.status_replicas, 1)))


def by_average(
    workload: ScaleTarget, samples: Mapping[str, Sample], target: int, *, is_cpu: bool = False
) -> Estimate:
    """Estimates replicas for a per-pod metric with an `averageValue` target."""
    groups = _group_pods(workload, samples, is_cpu)
    replicas = _replicas(workload, groups, lambda values: _mean(values) / target, lambda _: target)
    return Estimate(replicas, _mean(groups.measured))


def by_utilization(
    workload: ScaleTarget,
    samples: Mapping[str, Sample],
    target: int,
    resource: str,
    container: str = "",
) -> Estimate:
    """Estimates replicas for a `target` that is a percentage of the pods' requests.

    With `container`, only the containers of that name count.
    """
    groups = _group_pods(workload, samples, resource == "cpu")
    pod_level = workload.settings.pod_level_requests and not container
    requests = {pod.name: _request(pod, resource, container, pod_level) for pod in workload.pods}
    known = {name: value for name, value in groups.measured.items() if name in requests}
    if not sum(requests[name] for name in known):
        raise MetricError("no metrics returned matched known pods")

    def percent(values: Mapping[str, int]) -> int:
        names = values.keys() & requests.keys()
        return 100 * sum(values[name] for name in names) // sum(requests[name] for name in names)

    replicas = _replicas(
        workload,
        groups,
        lambda values: percent(values) / target,
        lambda name: requests[name] * max(100, target) // 100,
    )
    return Estimate(replicas, _mean(known), min(percent(known), _MAX_REPLICAS))


def _round_up(replicas: float) -> int:
    return max(0, min(math.ceil(replicas), _MAX_REPLICAS))


def _mean(values: Mapping[str, int]) -> int:
    return sum(values.values()) // len(values)


def _replicas(
    workload: ScaleTarget,
    groups: _PodGroups,
    ratio_of: Callable[[Mapping[str, int]], float],
    busy_value: Callable[[str], int],
) -> int:
    """Computes the count, assuming that pods without a usable sample oppose the change.

    When scaling up, missing and unready pods count as idle. When scaling down, missing pods count
    as `busy_value`. If that reverses the direction, the count stays as it is.
    """
    ratio = ratio_of(groups.measured)
    if ratio > 1:
        assumed = dict.fromkeys([*groups.missing, *groups.unready], 0)
    else:
        assumed = {name: busy_value(name) for name in groups.missing}
    if workload.tolerates(ratio):
        return workload.spec_replicas
    if not assumed:
        return _round_up(ratio * groups.ready)
    adjusted = ratio_of(values := groups.measured | assumed)
    if workload.tolerates(adjusted) or (ratio > 1) != (adjusted > 1):
        return workload.spec_replicas
    return (max if adjusted > 1 else min)(workload.spec_replicas, _round_up(adjusted * len(values)))


def _group_pods(workload: ScaleTarget, samples: Mapping[str, Sample], is_cpu: bool) -> _PodGroups:
    if not workload.pods:
        raise MetricError(_NO_PODS)
    measured = {name: sample.value for name, sample in samples.items()}
    ready, missing, unready = 0, [], []
    for pod in workload.pods:
        sample = samples.get(pod.name)
        if is_terminating(pod) or pod.status.phase == "Failed":
            measured.pop(pod.name, None)
        elif pod.status.phase == "Pending" or (
            sample and is_cpu and _is_starting_up(pod, sample, workload)
        ):
            measured.pop(pod.name, None)
            unready.append(pod.name)
        elif sample is None:
            missing.append(pod.name)
        else:
            ready += 1
    if not measured:
        raise MetricError("did not receive metrics for targeted pods (pods might be unready)")
    return _PodGroups(measured, ready, missing, unready)


def _is_starting_up(pod: Pod, sample: Sample, workload: ScaleTarget) -> bool:
    """Returns whether the pod's CPU sample may reflect its start-up and not its load."""
    ready, started = find_condition(pod.status.conditions, "Ready"), pod.status.start_time
    if ready is None or started is None:
        return True
    changed, is_unready = ready.last_transition_time or started, ready.status == "False"
    if (workload.now - started).total_seconds() < workload.settings.cpu_initialization_period:
        taken = sample.taken or started
        return is_unready or (taken - changed).total_seconds() < sample.window
    return (
        is_unready
        and (changed - started).total_seconds() < workload.settings.initial_readiness_delay
    )


def _request(pod: Pod, resource: str, container: str, pod_level: bool) -> int:
    if pod_level and pod.spec.resources and pod.spec.resources.requests:
        if (amount := pod_requests(pod.replace(status=None)).get(resource)) is None:
            raise MetricError(f"missing pod-level request for {resource} in Pod {pod.name}")
        return amount.milli_value
    total = 0
    for each in *pod.spec.containers, *filter(is_sidecar, pod.spec.init_containers):
        if container in ("", each.name):
            if (amount := each.resources.requests.get(resource)) is None:
                where = f"container {each.name} of Pod {pod.name}"
                raise MetricError(f"missing request for {resource} in {where}")
            total += amount.milli_value
    return total
