"""Which daemon pods to create and delete: first one pod for each node, then the rolling update."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from kcm_controllers.common.pods import has_finished, is_active, is_ready, is_terminating
from kcm_controllers.workloads.daemonset.placement import Fit
from kcm_controllers.workloads.daemonset.state import DaemonSetState, NodeState
from pyinformer.api import Resource, resolve_percent
from pyinformer.api.apps.v1 import DaemonSet
from pyinformer.api.core.v1 import Pod
from pyinformer.workqueue import backoff

_MAX_PER_SYNC = 250
_BASE_SECONDS = 1


@dataclass
class Plan:
    create: list[str] = field(default_factory=list)
    """The names of the nodes that get a new pod."""
    delete: list[Pod] = field(default_factory=list)
    finished: list[tuple[str, Pod]] = field(default_factory=list)
    """The pods in `delete` that have succeeded or failed, each with its node."""
    waits: list[float] = field(default_factory=list)
    """For each failed pod in backoff, the seconds until it may be deleted."""


def decide(state: DaemonSetState, held: Mapping[str, float]) -> Plan:
    """Plans one sync. `held` maps each node in backoff to the seconds that it has left."""
    plan, daemon_set = Plan(), state.daemon_set
    may_surge = _limits(daemon_set, 1)[0] > 0
    for node_state in state.nodes:
        staying = [pod for pod in node_state.pods if not is_terminating(pod)]
        if node_state.fit is Fit.GONE:
            plan.delete += [pod for pod in staying if not pod.spec.node_name]
        elif node_state.fit is Fit.UNFIT:
            plan.delete += staying
        else:
            _keep_one(plan, state, node_state, may_surge, held.get(node_state.node))
    rolling = daemon_set.spec.update_strategy.type == "RollingUpdate"
    if rolling and not plan.create and not plan.delete:
        surge, unavailable = _limits(daemon_set, len(state.wanted))
        if surge:
            _update_with_surge(plan, state, surge)
        else:
            _update_without_surge(plan, state, unavailable or min(len(state.wanted), 1))
    del plan.create[_MAX_PER_SYNC:], plan.delete[_MAX_PER_SYNC:]
    going = {pod.name for pod in plan.delete}
    plan.finished = [(node, pod) for node, pod in plan.finished if pod.name in going]
    return plan


def _limits(daemon_set: DaemonSet, nodes: int) -> tuple[int, int]:
    """Returns `maxSurge` and `maxUnavailable`. Unlike in a Deployment, both round up."""
    strategy = daemon_set.spec.update_strategy
    if strategy.type != "RollingUpdate" or strategy.rolling_update is None:
        return 0, 0
    return (
        resolve_percent(strategy.rolling_update.max_surge or 0, nodes, round_up=True),
        resolve_percent(strategy.rolling_update.max_unavailable or 0, nodes, round_up=True),
    )


def _keep_one(
    plan: Plan, state: DaemonSetState, node_state: NodeState, may_surge: bool, hold: float | None
) -> None:
    """Plans what leaves one active pod on the node, or an old and a new one during a surge."""
    for pod in filter(has_finished, node_state.pods):
        if hold and pod.status.phase == "Failed":
            plan.waits.append(hold)
        else:
            plan.delete.append(pod)
            plan.finished.append((node_state.node, pod))
    active = list(filter(is_active, node_state.pods))
    # Without surge, a new pod waits until the node's previous pod is gone.
    vacant = not active if may_surge else not node_state.pods
    if vacant and node_state.fit is Fit.WANTED:
        plan.create.append(node_state.node)
    if not may_surge:
        plan.delete += active[1:]
        return
    new, old = state.new_and_old(active)
    plan.delete += new[1:] + old[1:]
    if new and old and (state.is_available(new[0]) or not is_ready(old[0])):
        plan.delete.append(old[0])


def _update_without_surge(plan: Plan, state: DaemonSetState, budget: int) -> None:
    """Plans a rolling update without surge.

    Unavailable old pods are deleted at once, and available ones as `maxUnavailable` allows.
    """
    serving = []
    for node_state in state.nodes:
        new, old = state.new_and_old(node_state.pods)
        pods = new + old
        if len(pods) == 1 and state.is_available(pods[0]):
            serving += old
            continue
        budget -= 1
        if len(pods) == 1:
            plan.delete += old
    plan.delete += serving[: max(budget, 0)]


def _update_with_surge(plan: Plan, state: DaemonSetState, budget: int) -> None:
    """Plans a rolling update with surge, by creating new pods beside the old ones.

    `_keep_one` deletes an old pod once its replacement is available.
    """
    waiting: list[str] = []
    irreplaceable: list[Pod] = []
    available = 0
    for node_state in state.nodes:
        new, old = state.new_and_old(node_state.pods)
        pods = old + new
        serves = bool(pods) and state.is_available(pods[0])
        available += serves
        if len(pods) > 1:
            budget -= 1
        elif old and node_state.fit is Fit.WANTED:
            (waiting if serves else plan.create).append(node_state.node)
        elif old:
            (irreplaceable if serves else plan.delete).append(old[0])
    plan.create += waiting[: max(budget, 0)]
    # No new pod can start on these nodes, so their old pods are deleted once enough are available.
    plan.delete += irreplaceable[: max(available - len(state.wanted), 0)]


class _Wait(NamedTuple):
    since: datetime
    deletions: int


class Backoff:
    """Delays the deletion, and so the replacement, of pods that keep failing on a node.

    For each owner and node, the first deletion is immediate. The delay before the next one doubles
    from a second up to `max_delay`. A node's delay is reset after twice that time, and all of an
    owner's are reset when its spec changes.
    """

    def __init__(self, max_delay: timedelta) -> None:
        self._max_delay = max_delay
        self._owners: dict[str, tuple[tuple[str, int], dict[str, _Wait]]] = {}

    def held(self, owner: Resource, now: datetime) -> dict[str, float]:
        """Returns the nodes whose failed pods may not be deleted yet, with the seconds left."""
        return {
            node: left
            for node, wait in self._waits(owner, now).items()
            if (left := self._seconds_of(wait) - (now - wait.since).total_seconds()) > 0
        }

    def note(self, owner: Resource, nodes: Iterable[str], now: datetime) -> None:
        """Records that the failed pods on these nodes are being deleted."""
        waits = self._waits(owner, now)
        for node in set(nodes):
            waits[node] = _Wait(now, waits[node].deletions + 1 if node in waits else 1)
        self._owners[owner.key] = _uid_and_generation(owner), waits

    def forget(self, key: str) -> None:
        self._owners.pop(key, None)

    def _seconds_of(self, wait: _Wait) -> float:
        return backoff(wait.deletions, _BASE_SECONDS, self._max_delay.total_seconds())

    def _waits(self, owner: Resource, now: datetime) -> dict[str, _Wait]:
        version, waits = self._owners.get(owner.key, (None, {}))
        if version != _uid_and_generation(owner):
            return {}
        return {node: w for node, w in waits.items() if now - w.since <= 2 * self._max_delay}


def _uid_and_generation(owner: Resource) -> tuple[str, int]:
    return owner.uid, owner.metadata.generation
