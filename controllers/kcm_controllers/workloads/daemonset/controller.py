"""What the DaemonSet controller watches, and the writes that carry out its plan."""

from datetime import timedelta

from kcm_controllers.workloads.backoff import Backoff
from kcm_controllers.workloads.daemonset.daemon_pods import new_pod
from kcm_controllers.workloads.daemonset.fleet import Fleet, status_of, survey
from kcm_controllers.workloads.daemonset.old_revisions import duplicates, expired, hash_label
from kcm_controllers.workloads.daemonset.plan import Plan, decide
from kcm_controllers.workloads.history.revisions import (
    REVISION_LABEL,
    History,
    delete_revisions,
    record,
    selector_of,
)
from kcm_controllers.workloads.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.workloads.pod_writes import create_each, delete_pods
from kcm_controllers.workloads.pods import seconds_until_next_available
from kcm_controllers.workloads.reconciling import despite_errors, report_status
from pyinformer import Context, Controller, Watch
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet
from pyinformer.api.core.v1 import Node, Pod


def _may_change_fit(old: Node | None, new: Node | None) -> bool:
    if old is None or new is None:
        return True
    return old.metadata.labels != new.metadata.labels or old.spec.taints != new.spec.taints


class DaemonSetController(Controller[DaemonSet]):
    def __init__(self) -> None:
        super().__init__(
            DaemonSet,
            name="daemonset-controller",
            owns=[Pod, ControllerRevision],
            watches=[
                orphan_watch(Pod, DaemonSet, selector_of),
                orphan_watch(ControllerRevision, DaemonSet, selector_of),
                Watch(Node, lambda _, caches: caches[DaemonSet].keys(), when=_may_change_fit),
            ],
            indexes=[orphan_index(Pod), orphan_index(ControllerRevision)],
            workers=2,
        )
        self._backoff = Backoff(longest=timedelta(minutes=15))

    async def reconcile(self, daemon_set: DaemonSet, ctx: Context) -> None:
        if not (selector := selector_of(daemon_set)):
            message = "This daemon set is selecting all pods. A non-empty selector is required."
            ctx.event(daemon_set, "SelectingAll", message, warning=True)
            return
        if daemon_set.metadata.deletion_timestamp:
            return
        revisions = await claim(ctx, daemon_set, ControllerRevision, selector)
        pods = await claim(ctx, daemon_set, Pod, selector)
        if revisions is None or pods is None:
            return
        if (history := await record(ctx, daemon_set, revisions)) is None:
            return
        if copies := duplicates(history):
            pods = await _merge(ctx, history, copies, pods)
            history = history._replace(others=[r for r in history.others if r not in copies])
        now, spec = ctx.now(), daemon_set.spec
        fleet = survey(daemon_set, hash_label(history.latest), ctx.caches[Node].list(), pods, now)
        if wait := seconds_until_next_available(pods, spec.min_ready_seconds, now):
            ctx.requeue_after(wait)
        plan = self._plan(fleet, ctx)
        new = (new_pod(daemon_set, fleet.revision_hash, node) for node in plan.create)
        await despite_errors(
            lambda: create_each(ctx, daemon_set, new),
            lambda: delete_pods(ctx, daemon_set, plan.delete),
            lambda: delete_revisions(ctx, expired(history, pods, spec.revision_history_limit)),
            lambda: report_status(ctx, daemon_set, status_of(fleet, history.collisions)),
        )

    def _plan(self, fleet: Fleet, ctx: Context) -> Plan:
        daemon_set = fleet.daemon_set
        plan = decide(fleet, self._backoff.held(daemon_set, fleet.now))
        if plan.waits:
            ctx.requeue_after(min(plan.waits))
        failed = [node for node, pod in plan.finished if pod.status.phase == "Failed"]
        self._backoff.note(daemon_set, failed, fleet.now)
        for node, pod in plan.finished:
            _report_ending(ctx, daemon_set, node, pod)
        return plan

    async def deleted(self, key: str, ctx: Context) -> None:
        self._backoff.forget(key)


def _report_ending(ctx: Context, daemon_set: DaemonSet, node: str, pod: Pod) -> None:
    which = f"daemon pod {pod.key} on node {node}"
    if pod.status.phase == "Failed":
        message = f"Found failed {which}, will try to kill it"
        ctx.event(daemon_set, "FailedDaemonPod", message, warning=True)
    else:
        message = f"Found succeeded {which}, will try to delete it"
        ctx.event(daemon_set, "SucceededDaemonPod", message)


async def _merge(
    ctx: Context, history: History, copies: list[ControllerRevision], pods: list[Pod]
) -> list[Pod]:
    """Move the copies' pods to the latest revision, so that none is taken for an old one."""
    kept = hash_label(history.latest)
    merged = {hash_label(each) for each in copies} - {kept}

    async def moved(pod: Pod) -> Pod:
        if pod.metadata.labels.get(REVISION_LABEL) not in merged:
            return pod
        patch = {"metadata": {"uid": pod.uid, "labels": {REVISION_LABEL: kept}}}
        return await ctx.client.patch(Pod, pod.name, patch, namespace=pod.namespace)

    pods = [await moved(pod) for pod in pods]
    await delete_revisions(ctx, copies)
    return pods
