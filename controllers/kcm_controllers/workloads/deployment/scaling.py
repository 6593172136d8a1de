"""A change of `replicas`, which may come in the middle of a rollout or during a pause."""

from kcm_controllers.workloads.deployment.annotations import (
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    number_in,
)
from kcm_controllers.workloads.deployment.rollout import Rollout, Sizes, by_age, size
from pyinformer.api.apps.v1 import ReplicaSet


def was_rescaled(rollout: Rollout) -> bool:
    noted = (number_in(active, DESIRED_REPLICAS) for active in rollout.active)
    return any(replicas not in (None, rollout.replicas) for replicas in noted)


def rescale(rollout: Rollout) -> Sizes:
    """Sizes that reach the new count without advancing the rollout.

    Sets whose size stays are named too, so that their annotations are brought up to date.
    """
    active, current = rollout.active, rollout.current
    if len(active) <= 1:
        return {only.name: rollout.replicas for only in (active or rollout.all[-1:])}
    if current is not None and _is_saturated(current, rollout.replicas):
        return {old.name: 0 for old in rollout.old if size(old)}
    if rollout.is_rolling:
        return _in_proportion(rollout)
    return {each.name: size(each) for each in active}


def _is_saturated(replica_set: ReplicaSet, replicas: int) -> bool:
    noted = number_in(replica_set, DESIRED_REPLICAS)
    return size(replica_set) == noted == replica_set.status.available_replicas == replicas


def _in_proportion(rollout: Rollout) -> Sizes:
    target = rollout.replicas + rollout.max_surge if rollout.replicas else 0
    remaining = target - rollout.total
    growing = remaining > 0
    # The largest first. Among equals the newer one gains, and the older one loses.
    ordered = sorted(rollout.active, key=by_age, reverse=growing)
    ordered.sort(key=size, reverse=True)
    sizes = {}
    for each in ordered:
        change = _fair_size(each, target, rollout) - size(each) if remaining else 0
        change = min(change, remaining) if growing else max(change, remaining)
        sizes[each.name] = size(each) + change
        remaining -= change
    sizes[ordered[0].name] = max(0, sizes[ordered[0].name] + remaining)
    return sizes


def _fair_size(replica_set: ReplicaSet, target: int, rollout: Rollout) -> int:
    """Its share of the previous maximum, applied to the new one; halves round up."""
    if not target:
        return 0
    previous = number_in(replica_set, MAX_REPLICAS) or rollout.deployment.status.replicas
    if not previous:
        return size(replica_set)
    return (2 * size(replica_set) * target + previous) // (2 * previous)
