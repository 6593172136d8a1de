"""Decides which conditions, taints and labels a node should have."""

from collections.abc import Collection, Sequence
from datetime import datetime

from kcm_controllers.common.nodes import readiness
from pyinformer.api import find_condition, set_condition
from pyinformer.api.core.v1 import Node, NodeCondition, Taint

_UNREADY = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}
_UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
_NO_SCHEDULE = {
    **{("Ready", status): key for status, key in _UNREADY.items()},
    ("MemoryPressure", "True"): "node.kubernetes.io/memory-pressure",
    ("DiskPressure", "True"): "node.kubernetes.io/disk-pressure",
    ("PIDPressure", "True"): "node.kubernetes.io/pid-pressure",
    ("NetworkUnavailable", "True"): "node.kubernetes.io/network-unavailable",
}
_OUR_NO_SCHEDULE = {*_NO_SCHEDULE.values(), _UNSCHEDULABLE}
# The kubelet does not report NetworkUnavailable, so that condition is left alone on a silent node.
_FROM_THE_KUBELET = "Ready", "MemoryPressure", "DiskPressure", "PIDPressure"


def conditions_when_silent(node: Node, now: datetime) -> Sequence[NodeCondition]:
    """Returns the node's conditions, with those that the kubelet reports set to Unknown."""
    conditions = node.status.conditions
    for name in _FROM_THE_KUBELET:
        if (old := find_condition(conditions, name)) is None:
            new = NodeCondition(
                type=name,
                status="Unknown",
                reason="NodeStatusNeverUpdated",
                message="Kubelet never posted node status.",
                last_heartbeat_time=node.metadata.creation_timestamp,
            )
        elif old.status != "Unknown":
            message = "Kubelet stopped posting node status."
            new = old.replace(status="Unknown", reason="NodeStatusUnknown", message=message)
        else:
            continue
        conditions = set_condition(conditions, new, now)
    return conditions


def has_no_execute_taint(node: Node) -> bool:
    """Returns whether the node has the `not-ready` or `unreachable` NoExecute taint."""
    return any(t.effect == "NoExecute" and t.key in _UNREADY.values() for t in node.spec.taints)


def is_unready(node: Node) -> bool:
    return readiness(node) in _UNREADY


def corrected_taints(node: Node, *, evicting: bool, now: datetime) -> list[Taint] | None:
    """Returns all the taints that the node should have, or None if it has just those.

    An unready node gets a NoExecute taint only if `evicting` is true.
    """
    states = ((condition.type, condition.status) for condition in node.status.conditions)
    wanted = [(_NO_SCHEDULE[state], "NoSchedule") for state in states if state in _NO_SCHEDULE]
    if node.spec.unschedulable:
        wanted.append((_UNSCHEDULABLE, "NoSchedule"))
    if evicting and (key := _UNREADY.get(readiness(node) or "")):
        wanted.append((key, "NoExecute"))
    return _taints_with(node, dict.fromkeys(wanted), now)


def _is_ours(taint: Taint) -> bool:
    if taint.effect == "NoExecute":
        return taint.key in _UNREADY.values()
    return taint.effect == "NoSchedule" and taint.key in _OUR_NO_SCHEDULE


def _taints_with(
    node: Node, wanted: Collection[tuple[str, str]], now: datetime
) -> list[Taint] | None:
    taints = node.spec.taints
    present = {(taint.key, taint.effect) for taint in taints if _is_ours(taint)}
    if present == set(wanted):
        return None
    kept = [taint for taint in taints if not _is_ours(taint) or (taint.key, taint.effect) in wanted]
    added = [Taint(key=k, effect=e, time_added=now) for k, e in wanted if (k, e) not in present]
    return kept + added


def corrected_labels(node: Node) -> dict[str, str]:
    """Returns the beta labels that differ from the node's stable ones, with the right values."""
    labels = node.metadata.labels
    return {
        f"beta.{key}": labels[key]
        for key in ("kubernetes.io/os", "kubernetes.io/arch")
        if key in labels and labels.get(f"beta.{key}") != labels[key]
    }
