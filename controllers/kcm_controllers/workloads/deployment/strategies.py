"""The next step from the old ReplicaSets towards the current one."""

from collections.abc import Iterable

from kcm_controllers.common.pods import has_finished
from kcm_controllers.workloads.deployment.rollout import Rollout, Sizes, size
from pyinformer.api.core.v1 import Pod


def allowed_size(rollout: Rollout) -> int:
    """How large the current ReplicaSet may be now. It need not exist yet."""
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
    # New pods that are not available yet may never be, so they make no room.
    unproven = size(current) - current.status.available_replicas
    budget = rollout.total - unproven - rollout.min_available
    if budget <= 0:
        return {}
    sizes = {old.name: size(old) for old in rollout.old}
    for old in rollout.old:  # Losing a replica that is down costs no availability.
        cut = max(0, min(budget, size(old) - old.status.available_replicas))
        sizes[old.name] -= cut
        budget -= cut
    # A status may still count pods that an earlier step has already given up.
    surviving = sum(min(size(each), each.status.available_replicas) for each in rollout.all)
    surplus = surviving - rollout.min_available
    for old in rollout.old:
        cut = max(0, min(surplus, sizes[old.name]))
        sizes[old.name] -= cut
        surplus -= cut
    return {old.name: sizes[old.name] for old in rollout.old if sizes[old.name] != size(old)}


def old_pods_are_gone(rollout: Rollout, old_pods: Iterable[Pod]) -> bool:
    """Recreate's condition for new pods. A terminating pod still counts as running."""
    settled = (
        not size(old)
        and not old.status.replicas
        and old.status.observed_generation >= old.metadata.generation
        for old in rollout.old
    )
    return all(settled) and all(map(has_finished, old_pods))


def recreate_step(rollout: Rollout, way_is_clear: bool) -> Sizes:
    if not way_is_clear:
        return {old.name: 0 for old in rollout.old if size(old)}
    current = rollout.current
    assert current is not None
    return {} if size(current) == rollout.replicas else {current.name: rollout.replicas}
