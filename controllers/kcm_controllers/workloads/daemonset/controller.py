"""The DaemonSet controller: what it watches, and the writes that carry out its plan."""

from datetime import timedelta

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import seconds_until_next_available
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import despite_errors, report_status
from kcm_controllers.workloads.daemonset.daemon_pods import common_pod, pinned
from kcm_controllers.workloads.daemonset.placement import Placements
from kcm_controllers.workloads.daemonset.plan import Backoff, Plan
from kcm_controllers.workloads.daemonset.plan import decide as plan_for
from kcm_controllers.workloads.daemonset.state import (
    duplicates,
    expired,
    hash_label,
    state_of,
    status_of,
)
from kcm_controllers.workloads.history.revisions import (
    OWNED_REVISIONS,
    REVISION_LABEL,
    History,
    delete_revisions,
    record,
)
from kcm_controllers.workloads.pod_writes import create_each, delete_pods
from pyinformer import Context, Controller
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, DaemonSetStatus
from pyinformer.api.core.v1 import Node, Pod

_OWNERS = SelectorIndex(DaemonSet, lambda daemon_set: daemon_set.spec.selector)


class DaemonSetController(Controller[DaemonSet]):
    def __init__(self) -> None:
        self._placements = Placements()
        super().__init__(
            DaemonSet,
            name="daemonset-controller",
            owns=[Pod, OWNED_REVISIONS],
            watches=[
                orphan_watch(Pod, _OWNERS),
                orphan_watch(ControllerRevision, _OWNERS),
                *self._placements.watches,
            ],
            indexes=[orphan_index(Pod), orphan_index(ControllerRevision), _OWNERS.by_path],
            workers=2,
        )
        self._backoff = Backoff(max_delay=timedelta(minutes=15))

    async def reconcile(self, daemon_set: DaemonSet, ctx: Context) -> None:
        selector = daemon_set.spec.selector
        if not selector or not (selector.match_labels or selector.match_expressions):
            message = "This daemon set is selecting all pods. A non-empty selector is required."
            ctx.event(daemon_set, "SelectingAll", message, warning=True)
            return
        if daemon_set.metadata.deletion_timestamp:
            return
        placement = await self._placements.of(daemon_set)
        if (fits := await placement.fits(ctx.caches[Node].list())) is None:
            ctx.requeue_after(0)
            return
        revisions = await claim(ctx, daemon_set, ControllerRevision, selector)
        pods = await claim(ctx, daemon_set, Pod, selector)
        if revisions is None or pods is None:
            return
        if (history := await record(ctx, daemon_set, revisions)) is None:
            return
        size = len(fits) + size_of([daemon_set], pods, revisions)
        if copies := await decide(size, duplicates, history):
            pods = await _merge_duplicates(ctx, history, copies, pods)
            merged = {each.name for each in copies}
            history = history._replace(others=[r for r in history.others if r.name not in merged])
        now, spec, revision_hash = ctx.now(), daemon_set.spec, hash_label(history.latest)
        held = self._backoff.held(daemon_set, now)

        def decide_all() -> tuple[Plan, DaemonSetStatus, float | None]:
            state = state_of(daemon_set, revision_hash, fits, pods, now)
            wait = seconds_until_next_available(pods, spec.min_ready_seconds, now)
            return plan_for(state, held), status_of(state, history.collisions), wait

        plan, status, wait = await decide(size, decide_all)
        if wait:
            ctx.requeue_after(wait)
        self._record_finished_pods(daemon_set, plan, ctx)
        await despite_errors(
            lambda: _create_pods(ctx, daemon_set, revision_hash, plan.create),
            lambda: delete_pods(ctx, daemon_set, plan.delete),
            lambda: delete_revisions(ctx, expired(history, pods, spec.revision_history_limit)),
            lambda: report_status(ctx, daemon_set, status),
        )

    def _record_finished_pods(self, daemon_set: DaemonSet, plan: Plan, ctx: Context) -> None:
        if plan.waits:
            ctx.requeue_after(min(plan.waits))
        failed = [node for node, pod in plan.finished if pod.status.phase == "Failed"]
        self._backoff.note(daemon_set, failed, ctx.now())
        for node, pod in plan.finished:
            _record_finished_event(ctx, daemon_set, node, pod)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._backoff.forget(key)
        self._placements.forget(key)


async def _create_pods(
    ctx: Context, daemon_set: DaemonSet, revision_hash: str, nodes: list[str]
) -> None:
    if nodes:
        common = await decide(size_of([daemon_set]), common_pod, daemon_set, revision_hash)
        await create_each(ctx, daemon_set, (pinned(common, node) for node in nodes))


def _record_finished_event(ctx: Context, daemon_set: DaemonSet, node: str, pod: Pod) -> None:
    which = f"daemon pod {pod.key} on node {node}"
    if pod.status.phase == "Failed":
        message = f"Found failed {which}, will try to kill it"
        ctx.event(daemon_set, "FailedDaemonPod", message, warning=True)
    else:
        message = f"Found succeeded {which}, will try to delete it"
        ctx.event(daemon_set, "SucceededDaemonPod", message)


async def _merge_duplicates(
    ctx: Context, history: History, copies: list[ControllerRevision], pods: list[Pod]
) -> list[Pod]:
    """Deletes duplicates of the latest revision, and returns the updated pods.

    The duplicates' pods are relabelled first, so that they do not look outdated.
    """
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
