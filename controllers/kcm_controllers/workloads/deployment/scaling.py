"""The sizes of a Deployment's ReplicaSets: RollingUpdate, Recreate and proportional scaling."""

from collections.abc import Iterable

from kcm_controllers.common.pods import has_finished
from kcm_controllers.workloads.deployment.rollout import (
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    Rollout,
    Sizes,
    by_age,
    number_in,
    size,
)
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod


def allowed_size(rollout: Rollout) -> int:
    """Returns how large the current ReplicaSet may be now, even if it does not exist yet."""
    if not rollout.is_rolling:
        return rollout.replicas
    room = max(0, rollout.replicas + rollout.max_surge - rollout.total)
    return min(rollout.replicas, (size(rollout.current) if rollout.current else 0) + room)


def rolling_step(rollout: Rollout) -> Sizes:
    """Grow the current ReplicaSet if the surge allows, or else shrink the old ones."""
    current = rollout.current
    assert current is not None
    if (allowed := allowed_size(rollout)) != size(current):
        return {current.name: allowed}
    # New pods that are not yet available may never be, so no old pod is removed for them.
    new_unavailable = size(current) - current.status.available_replicas
    budget = rollout.total - new_unavailable - rollout.min_available
    if budget <= 0:
        return {}
    sizes = {old.name: size(old) for old in rollout.old}
    for old in rollout.old:  # Unavailable replicas are removed first, at no cost in availability.
        cut = max(0, min(budget, size(old) - old.status.available_replicas))
        sizes[old.name] -= cut
        budget -= cut
    # A status may still count pods that an earlier sync has scaled away.
    surviving = sum(min(size(each), each.status.available_replicas) for each in rollout.all)
    surplus = surviving - rollout.min_available
    for old in rollout.old:
        cut = max(0, min(surplus, sizes[old.name]))
        sizes[old.name] -= cut
        surplus -= cut
    return {old.name: sizes[old.name] for old in rollout.old if sizes[old.name] != size(old)}


def old_pods_are_gone(rollout: Rollout, old_pods: Iterable[Pod]) -> bool:
    """Whether Recreate may start new pods. A terminating pod still counts as running."""
    settled = (
        not size(old)
        and not old.status.replicas
        and old.status.observed_generation >= old.metadata.generation
        for old in rollout.old
    )
    return all(settled) and all(map(has_finished, old_pods))


def recreate_step(rollout: Rollout, old_pods_gone: bool) -> Sizes:
    if not old_pods_gone:
        return {old.name: 0 for old in rollout.old if size(old)}
    current = rollout.current
    assert current is not None
    return {} if size(current) == rollout.replicas else {current.name: rollout.replicas}


def was_rescaled(rollout: Rollout) -> bool:
    """Whether `spec.replicas` has changed since an active ReplicaSet was last scaled."""
    noted = (number_in(active, DESIRED_REPLICAS) for active in rollout.active)
    return any(replicas not in (None, rollout.replicas) for replicas in noted)


def rescale(rollout: Rollout) -> Sizes:
    """Returns the sizes that reach a changed `spec.replicas` without advancing the rollout.

    ReplicaSets whose size does not change are included, so that their annotations are updated.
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
    # The largest ReplicaSet goes first. On a tie, the newer grows first and the older shrinks
    # first.
    ordered = sorted(rollout.active, key=by_age, reverse=growing)
    ordered.sort(key=size, reverse=True)
    sizes = {}
    for each in ordered:
        change = _proportional_size(each, target, rollout) - size(each) if remaining else 0
        change = min(change, remaining) if growing else max(change, remaining)
        sizes[each.name] = size(each) + change
        remaining -= change
    sizes[ordered[0].name] = max(0, sizes[ordered[0].name] + remaining)
    return sizes


def _proportional_size(replica_set: ReplicaSet, target: int, rollout: Rollout) -> int:
    """Scales the ReplicaSet's share of the previous maximum to `target`. Halves round up."""
    if not target:
        return 0
    previous = number_in(replica_set, MAX_REPLICAS) or rollout.deployment.status.replicas
    if not previous:
        return size(replica_set)
    return (2 * size(replica_set) * target + previous) // (2 * previous)
