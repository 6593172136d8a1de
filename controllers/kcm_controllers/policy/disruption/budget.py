"""Computes a PodDisruptionBudget's status from its pods."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from kcm_controllers.common.pods import is_ready, is_terminating
from pyinformer.api import find_condition, resolve_percent, set_condition
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import Condition
from pyinformer.api.policy.v1 import PodDisruptionBudget, PodDisruptionBudgetStatus

EVICTION_TIMEOUT = timedelta(minutes=2)
"""A pod whose eviction was granted is expected to be deleted within this time."""

_ALLOWED, _FAILED = "DisruptionAllowed", "SyncFailed"


def needs_scale(budget: PodDisruptionBudget) -> bool:
    """Returns whether the budget is relative to the replica count of its pods' owners."""
    return budget.spec.max_unavailable is not None or isinstance(budget.spec.min_available, str)


def evictions(
    budget: PodDisruptionBudget, pods: Sequence[Pod], now: datetime
) -> tuple[dict[str, datetime], list[Pod]]:
    """Splits `status.disruptedPods` into the deletions still awaited and the pods overdue.

    Pods that are gone or terminating are in neither.
    """
    granted = budget.status.disrupted_pods
    not_deleted = [pod for pod in pods if pod.name in granted and not is_terminating(pod)]
    awaited = {p.name: at for p in not_deleted if now - (at := granted[p.name]) < EVICTION_TIMEOUT}
    return awaited, [pod for pod in not_deleted if pod.name not in awaited]


def status_of(
    budget: PodDisruptionBudget, pods: Sequence[Pod], scale: int, now: datetime
) -> PodDisruptionBudgetStatus:
    """Computes the status. `scale` is the owners' replica count, used only if `needs_scale`."""
    spec, expected, desired = budget.spec, 0, 0
    if spec.max_unavailable is not None:
        expected = scale
        desired = max(0, scale - resolve_percent(spec.max_unavailable, scale, round_up=True))
    elif spec.min_available is not None:
        expected = scale if needs_scale(budget) else len(pods)
        desired = resolve_percent(spec.min_available, expected, round_up=True)
    awaited, _ = evictions(budget, pods, now)
    healthy = sum(is_ready(p) and not is_terminating(p) and p.name not in awaited for p in pods)
    allowed = max(0, healthy - desired) if expected > 0 else 0
    status = budget.status.replace(
        current_healthy=healthy,
        desired_healthy=desired,
        expected_pods=expected,
        disruptions_allowed=allowed,
        disrupted_pods=awaited or None,
        observed_generation=budget.metadata.generation,
    )
    return _with_condition(status, "SufficientPods" if allowed else "InsufficientPods", "", now)


def failed_status(
    budget: PodDisruptionBudget, message: str, now: datetime
) -> PodDisruptionBudgetStatus:
    """Returns a status that allows no eviction, for when the sync has failed."""
    return _with_condition(budget.status.replace(disruptions_allowed=0), _FAILED, message, now)


def has_failed(budget: PodDisruptionBudget) -> bool:
    condition = find_condition(budget.status.conditions, _ALLOWED)
    return bool(condition and condition.reason == _FAILED and not budget.status.disruptions_allowed)


def _with_condition(
    status: PodDisruptionBudgetStatus, reason: str, message: str, now: datetime
) -> PodDisruptionBudgetStatus:
    condition = Condition(
        type=_ALLOWED,
        status=str(status.disruptions_allowed > 0),
        reason=reason,
        message=message,
        observed_generation=status.observed_generation,
    )
    return status.replace(conditions=set_condition(status.conditions, condition, now))
