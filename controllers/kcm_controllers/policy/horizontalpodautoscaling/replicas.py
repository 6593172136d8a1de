"""From one metric's samples to a number of replicas. Amounts are in thousandths.

Ratios are floats, as in the Go binary, so that both round alike and a hand-over moves nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from kcm_controllers.common.pods import is_ready, is_sidecar, is_terminating
from kcm_controllers.policy.horizontalpodautoscaling.tuning import Tuning
from kcm_controllers.policy.pod_resources import pod_requests
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod

_MOST_REPLICAS = 2**31 - 1
_NO_PODS = "no pods returned by selector while calculating replica count"


class MetricError(Exception):
    """A metric gives no number of replicas. The message goes into a condition and an Event."""


class Sample(NamedTuple):
    value: int
    taken: datetime | None = None
    window: float = 0


class Estimate(NamedTuple):
    replicas: int
    value: int
    """What was measured: the whole, or the average if the target is one."""
    utilization: int | None = None


@dataclass(frozen=True)
class Fleet:
    """A scale target now. `wanted` and `existing` are its spec's and its status's replicas."""

    wanted: int
    existing: int
    pods: Sequence[Pod]
    now: datetime
    tuning: Tuning

    def tolerates(self, ratio: float) -> bool:
        return 1 - self.tuning.tolerance <= ratio <= 1 + self.tuning.tolerance


class _Census(NamedTuple):
    measured: dict[str, int]
    ready: int
    missing: list[str]
    unready: list[str]


def by_total(fleet: Fleet, total: int, target: int) -> Estimate:
    """For an object or external metric with a `value` target."""
    ratio = total / target
    if not fleet.wanted:
        return Estimate(_whole(ratio), total)
    if fleet.tolerates(ratio):
        return Estimate(fleet.wanted, total)
    if not fleet.pods:
        raise MetricError(f"unable to calculate ready pods: {_NO_PODS}")
    ready = sum(pod.status.phase == "Running" and is_ready(pod) for pod in fleet.pods)
    return Estimate(_whole(ratio * ready), total)


def by_share(fleet: Fleet, total: int, target: int) -> Estimate:
    """For an object or external metric with an `averageValue` target."""
    is_close = fleet.existing and fleet.tolerates(total / (target * fleet.existing))
    replicas = fleet.existing if is_close else _whole(total / target)
    return Estimate(replicas, math.ceil(total / max(fleet.existing, 1)))


def by_average(
    fleet: Fleet, samples: Mapping[str, Sample], target: int, *, is_cpu: bool = False
) -> Estimate:
    """For a metric of each pod with an `averageValue` target."""
    census = _census(fleet, samples, is_cpu)
    replicas = _replicas(fleet, census, lambda values: _mean(values) / target, lambda _: target)
    return Estimate(replicas, _mean(census.measured))


def by_utilization(
    fleet: Fleet, samples: Mapping[str, Sample], target: int, resource: str, container: str = ""
) -> Estimate:
    """`target` is a percentage of what the pods, or their containers of that name, request."""
    census = _census(fleet, samples, resource == "cpu")
    requests = {pod.name: _request(pod, resource, container) for pod in fleet.pods}
    known = {name: value for name, value in census.measured.items() if name in requests}
    if not sum(requests[name] for name in known):
        raise MetricError("no metrics returned matched known pods")

    def percent(values: Mapping[str, int]) -> int:
        names = values.keys() & requests.keys()
        return 100 * sum(values[name] for name in names) // sum(requests[name] for name in names)

    replicas = _replicas(
        fleet,
        census,
        lambda values: percent(values) / target,
        lambda name: requests[name] * max(100, target) // 100,
    )
    return Estimate(replicas, _mean(known), min(percent(known), _MOST_REPLICAS))


def _whole(replicas: float) -> int:
    return max(0, min(math.ceil(replicas), _MOST_REPLICAS))


def _mean(values: Mapping[str, int]) -> int:
    return sum(values.values()) // len(values)


def _replicas(
    fleet: Fleet,
    census: _Census,
    ratio_of: Callable[[Mapping[str, int]], float],
    busy: Callable[[str], int],
) -> int:
    """Pods that tell nothing are assumed to argue against the change: idle on the way up, `busy`
    on the way down. If that turns the change around, there is none."""
    first = ratio_of(census.measured)
    if first > 1:
        assumed = dict.fromkeys([*census.missing, *census.unready], 0)
    else:
        assumed = {name: busy(name) for name in census.missing}
    if fleet.tolerates(first):
        return fleet.wanted
    if not assumed:
        return _whole(first * census.ready)
    second = ratio_of(values := census.measured | assumed)
    if fleet.tolerates(second) or (first > 1) != (second > 1):
        return fleet.wanted
    return (max if second > 1 else min)(fleet.wanted, _whole(second * len(values)))


def _census(fleet: Fleet, samples: Mapping[str, Sample], is_cpu: bool) -> _Census:
    if not fleet.pods:
        raise MetricError(_NO_PODS)
    measured = {name: sample.value for name, sample in samples.items()}
    ready, missing, unready = 0, [], []
    for pod in fleet.pods:
        sample = samples.get(pod.name)
        if is_terminating(pod) or pod.status.phase == "Failed":
            measured.pop(pod.name, None)
        elif pod.status.phase == "Pending" or (sample and is_cpu and _is_cold(pod, sample, fleet)):
            measured.pop(pod.name, None)
            unready.append(pod.name)
        elif sample is None:
            missing.append(pod.name)
        else:
            ready += 1
    if not measured:
        raise MetricError("did not receive metrics for targeted pods (pods might be unready)")
    return _Census(measured, ready, missing, unready)


def _is_cold(pod: Pod, sample: Sample, fleet: Fleet) -> bool:
    """Whether its CPU use may be that of starting up, and so says nothing of the load."""
    ready, started = find_condition(pod.status.conditions, "Ready"), pod.status.start_time
    if ready is None or started is None:
        return True
    changed, is_unready = ready.last_transition_time or started, ready.status == "False"
    if (fleet.now - started).total_seconds() < fleet.tuning.cpu_initialization_period:
        taken = sample.taken or started
        return is_unready or (taken - changed).total_seconds() < sample.window
    return is_unready and (changed - started).total_seconds() < fleet.tuning.initial_readiness_delay


def _request(pod: Pod, resource: str, container: str) -> int:
    if not container and pod.spec.resources and pod.spec.resources.requests:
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
