"""Which pods to create and delete: first one pod on each node, then the rolling update."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kcm_controllers.common.pods import has_finished, is_active, is_ready, is_terminating
from kcm_controllers.workloads.daemonset.fit import Fit
from kcm_controllers.workloads.daemonset.fleet import Fleet, Site
from pyinformer.api import resolve_percent
from pyinformer.api.apps.v1 import DaemonSet
from pyinformer.api.core.v1 import Pod

_MOST_PER_SYNC = 250


@dataclass
class Plan:
    create: list[str] = field(default_factory=list)
    """Names of nodes."""
    delete: list[Pod] = field(default_factory=list)
    finished: list[tuple[str, Pod]] = field(default_factory=list)
    """Those of `delete` that go because they have ended, each with its node."""
    waits: list[float] = field(default_factory=list)
    """The seconds for which failed pods stay."""


def decide(fleet: Fleet, held: Mapping[str, float]) -> Plan:
    """`held` has the nodes whose failed pods must stay, and for how many more seconds."""
    plan, daemon_set = Plan(), fleet.daemon_set
    may_surge = _limits(daemon_set, 1)[0] > 0
    for site in fleet.sites:
        staying = [pod for pod in site.pods if not is_terminating(pod)]
        if site.fit is Fit.GONE:
            plan.delete += [pod for pod in staying if not pod.spec.node_name]
        elif site.fit is Fit.UNFIT:
            plan.delete += staying
        else:
            _keep_one(plan, fleet, site, may_surge, held.get(site.node))
    rolling = daemon_set.spec.update_strategy.type == "RollingUpdate"
    if rolling and not plan.create and not plan.delete:
        surge, unavailable = _limits(daemon_set, len(fleet.wanted))
        if surge:
            _start_before_stopping(plan, fleet, surge)
        else:
            _stop_before_starting(plan, fleet, unavailable or min(len(fleet.wanted), 1))
    del plan.create[_MOST_PER_SYNC:], plan.delete[_MOST_PER_SYNC:]
    going = {pod.name for pod in plan.delete}
    plan.finished = [(node, pod) for node, pod in plan.finished if pod.name in going]
    return plan


def _limits(daemon_set: DaemonSet, nodes: int) -> tuple[int, int]:
    """`maxSurge` and `maxUnavailable`. Unlike a Deployment's, both round up."""
    strategy = daemon_set.spec.update_strategy
    if strategy.type != "RollingUpdate" or strategy.rolling_update is None:
        return 0, 0
    return (
        resolve_percent(strategy.rolling_update.max_surge or 0, nodes, round_up=True),
        resolve_percent(strategy.rolling_update.max_unavailable or 0, nodes, round_up=True),
    )


def _keep_one(plan: Plan, fleet: Fleet, site: Site, may_surge: bool, hold: float | None) -> None:
    for pod in filter(has_finished, site.pods):
        if hold and pod.status.phase == "Failed":
            plan.waits.append(hold)
        else:
            plan.delete.append(pod)
            plan.finished.append((site.node, pod))
    active = list(filter(is_active, site.pods))
    # Only a daemon that may surge can start while its predecessor is still there.
    vacant = not active if may_surge else not site.pods
    if vacant and site.fit is Fit.WANTED:
        plan.create.append(site.node)
    if not may_surge:
        plan.delete += active[1:]
        return
    new, old = fleet.new_and_old(active)
    plan.delete += new[1:] + old[1:]
    if new and old and (fleet.is_available(new[0]) or not is_ready(old[0])):
        plan.delete.append(old[0])


def _stop_before_starting(plan: Plan, fleet: Fleet, budget: int) -> None:
    """An old pod that serves nobody goes at once; the others go as the budget allows."""
    serving = []
    for site in fleet.sites:
        new, old = fleet.new_and_old(site.pods)
        pods = new + old
        if len(pods) == 1 and fleet.is_available(pods[0]):
            serving += old
            continue
        budget -= 1
        if len(pods) == 1:
            plan.delete += old
    plan.delete += serving[: max(budget, 0)]


def _start_before_stopping(plan: Plan, fleet: Fleet, budget: int) -> None:
    """Start new pods beside old ones, which `_keep_one` removes when they are relieved."""
    waiting: list[str] = []
    stranded: list[Pod] = []
    available = 0
    for site in fleet.sites:
        new, old = fleet.new_and_old(site.pods)
        pods = old + new
        serves = bool(pods) and fleet.is_available(pods[0])
        available += serves
        if len(pods) > 1:
            budget -= 1
        elif old and site.fit is Fit.WANTED:
            (waiting if serves else plan.create).append(site.node)
        elif old:
            (stranded if serves else plan.delete).append(old[0])
    plan.create += waiting[: max(budget, 0)]
    # No successor can start on these nodes, so their pods go once there are enough without them.
    plan.delete += stranded[: max(available - len(fleet.wanted), 0)]
