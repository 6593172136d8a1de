"""Applies stabilization windows and scaling policies to a recommended replica count.

Times are monotonic seconds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pyinformer.api.autoscaling.v2 import (
    HorizontalPodAutoscalerSpec,
    HPAScalingPolicy,
    HPAScalingRules,
)

_MAX_PERIOD_SECONDS = 1800  # The server allows no longer `periodSeconds` in a policy.

Timestamped = tuple[float, int]


@dataclass
class History:
    """One autoscaler's recent recommendations, and its recent changes to the replica count."""

    recommendations: list[Timestamped]
    changes: list[Timestamped] = field(default_factory=list)
    is_at_own_zero: bool = False
    """Whether the autoscaler took its target to zero, whatever the cached status says."""

    def recommend(self, replicas: int, now: float, keep: float) -> None:
        self.recommendations = [*_within(self.recommendations, keep, now), (now, replicas)]

    def change(self, by: int, now: float) -> None:
        self.changes = [*_within(self.changes, _MAX_PERIOD_SECONDS, now), (now, by)]


class Step(NamedTuple):
    """The count to scale to, with the reasons for `AbleToScale` and `ScalingLimited`."""

    replicas: int
    stabilization: str
    limit: str


def _within(entries: Sequence[Timestamped], seconds: float, now: float) -> list[Timestamped]:
    return [entry for entry in entries if now - entry[0] < seconds]


def min_replicas(spec: HorizontalPodAutoscalerSpec) -> int:
    return 1 if spec.min_replicas is None else spec.min_replicas


def windows(spec: HorizontalPodAutoscalerSpec, default_down: float) -> tuple[float, float]:
    """Returns the stabilization windows for scaling up and for scaling down."""
    up, down = (_rules(spec, is_up).stabilization_window_seconds for is_up in (True, False))
    return up or 0, default_down if down is None else down


def _rules(spec: HorizontalPodAutoscalerSpec, is_up: bool) -> HPAScalingRules:
    behavior = spec.behavior
    rules = None if behavior is None else behavior.scale_up if is_up else behavior.scale_down
    return rules or HPAScalingRules()


def next_step(
    spec: HorizontalPodAutoscalerSpec,
    current: int,
    recommended: int,
    history: History,
    default_down: float,
    now: float,
) -> Step:
    up, down = (
        [recommended, *(replicas for _, replicas in _within(history.recommendations, window, now))]
        for window in windows(spec, default_down)
    )
    if spec.behavior is None:
        stable, stabilized_reason = max(down), "ScaleDownStabilized"
        floor, ceiling = 0, max(2 * current, 4)
    else:
        stable = min(max(current, min(up)), max(down))
        stabilized_reason = "ScaleUpStabilized" if recommended >= current else "ScaleDownStabilized"
        floor, ceiling = (
            _policy_limit(_rules(spec, sign > 0), sign, current, history, now) for sign in (-1, 1)
        )
    replicas = max(min(stable, ceiling, spec.max_replicas), floor, min_replicas(spec))
    if replicas < stable:
        limit = "ScaleUpLimit" if ceiling < spec.max_replicas else "TooManyReplicas"
    elif replicas > stable:
        limit = "ScaleDownLimit" if floor > min_replicas(spec) else "TooFewReplicas"
    else:
        limit = "DesiredWithinRange"
    return Step(replicas, "ReadyForNewScale" if stable == recommended else stabilized_reason, limit)


def _policy_limit(
    rules: HPAScalingRules, sign: int, current: int, history: History, now: float
) -> int:
    """Returns the furthest count that the policies allow, upwards if `sign` is 1, else down."""

    def room(policy: HPAScalingPolicy) -> int:
        start = current - sum(by for _, by in _within(history.changes, policy.period_seconds, now))
        if policy.type == "Pods":
            reach = start + sign * policy.value
        else:
            reach = (math.ceil if sign > 0 else int)(start * (1 + sign * policy.value / 100))
        return max(0, sign * (reach - current))

    if rules.select_policy == "Disabled":
        return current
    choose = min if rules.select_policy == "Min" else max
    return current + sign * choose(map(room, rules.policies), default=0)
