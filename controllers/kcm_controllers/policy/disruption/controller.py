"""What makes a budget's status stale, and writing it anew."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.notices import Notice, Notices
from kcm_controllers.common.pods import is_ready, is_terminating
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import report_status
from kcm_controllers.policy.disruption.budget import (
    EVICTION_TIMEOUT,
    evictions,
    failed_status,
    has_failed,
    needs_scale,
    status_of,
)
from kcm_controllers.policy.disruption.owners import WORKLOADS, Workload, total_scale
from kcm_controllers.policy.kind_finder import KindFinder
from kcm_controllers.policy.selector_text import selector_text
from pyinformer import Context, Controller, Watch
from pyinformer.api import equivalent
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.client import ApiError, Conflict, KubernetesError
from pyinformer.runtime import Caches, Pacer

_BUDGETS = SelectorIndex(PodDisruptionBudget, lambda budget: budget.spec.selector)
_RETRY = 10.0
_MAX_WARNINGS = 3
_MAX_PODS_CHECKED = 100


def _budgets_of_workload(workload: Workload, caches: Caches) -> list[str]:
    template = workload.spec.template
    labels = template.metadata.labels if template else {}
    typical = Pod(metadata=ObjectMeta(namespace=workload.namespace, labels=labels))
    return _BUDGETS.keys(typical, caches)


def _budget_matters(old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> bool:
    """A failure is retried on a timer, as its own message may be a new one each time."""
    if old is None or new is None or old.metadata.generation != new.metadata.generation:
        return True
    return not (has_failed(old) and has_failed(new))


def _pod_matters(old: Pod | None, new: Pod | None) -> bool:
    def traits(pod: Pod) -> object:
        return pod.metadata.labels, pod.controller_ref, is_terminating(pod), is_ready(pod)

    return old is None or new is None or traits(old) != traits(new)


def _workload_matters(old: Workload | None, new: Workload | None) -> bool:
    traits = attrgetter("spec.replicas", "controller_ref")
    return old is None or new is None or traits(old) != traits(new)


class DisruptionController(Controller[PodDisruptionBudget]):
    """The eviction API writes the same status. Its grants survive, since a write from here
    carries the version that was read, and a granted pod counts as unhealthy until it is gone."""

    def __init__(self) -> None:
        super().__init__(
            PodDisruptionBudget,
            name="disruption-controller",
            event_source="controllermanager",
            when=_budget_matters,
            watches=[
                Watch(Pod, _BUDGETS.keys, when=_pod_matters),
                *(Watch(kind, _budgets_of_workload, when=_workload_matters) for kind in WORKLOADS),
            ],
            indexes=_BUDGETS.indexes,
            workers=1,
        )
        self._kinds = KindFinder()
        self._notices = Notices()

    async def reconcile(self, budget: PodDisruptionBudget, ctx: Context) -> None:
        pods: list[Pod] = []
        try:
            pods = sorted(await _BUDGETS.pods(budget, ctx.caches), key=attrgetter("name"))
            scale = await total_scale(pods, self._kinds, ctx) if needs_scale(budget) else 0
            size, now = len(pods) + len(budget.to_json()) // 100, ctx.now()
            status = await decide(size, status_of, budget, pods, scale, now)
        except (ValueError, KubernetesError) as error:
            status, overdue = failed_status(budget, str(error), ctx.now()), list[Pod]()
            message = f"Failed to calculate the number of expected pods: {error}"
            notices = [Notice("CalculateExpectedPodCountFailed", message)]
            ctx.requeue_after(_RETRY)
        else:
            awaited, overdue = evictions(budget, pods, now)
            notices = await decide(size, _notices, budget, pods)
            if awaited:
                waited = now - min(awaited.values())
                ctx.requeue_after((EVICTION_TIMEOUT - waited).total_seconds())
        try:
            await report_status(ctx, budget, status)
        except Conflict:
            raise
        except ApiError as error:
            # The stored status may allow evictions that the refused one does not.
            status = failed_status(budget, str(error), ctx.now())
            ctx.requeue_after(_RETRY)
            await report_status(ctx, budget, status)
        wrote = not equivalent(status, budget.status)
        self._notices.post(budget, notices, ctx, wrote=wrote)
        for pod in overdue:
            message = f"Pod was expected by PDB {budget.key} to be deleted but it wasn't"
            ctx.event(pod, "NotDeleted", message, warning=True)
        if wrote:
            await _warn_of_overlaps(pods, ctx)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._notices.forget(key)


def _notices(budget: PodDisruptionBudget, pods: Sequence[Pod]) -> list[Notice]:
    if not pods:
        return [Notice("NoPods", "No matching pods found", warning=False)]
    if not needs_scale(budget) or all(pod.controller_ref for pod in pods):
        return []
    message = (
        "Pods selected by this PodDisruptionBudget "
        f"(selector: {selector_text(budget.spec.selector)}) were found to be unmanaged. "
        "As a result, the status of the PDB cannot be calculated correctly, which may result in "
        'undefined behavior. To account for these pods please set ".spec.minAvailable" field of '
        "the PDB to an integer value."
    )
    return [Notice("UnmanagedPods", message)]


async def _warn_of_overlaps(pods: Sequence[Pod], ctx: Context) -> None:
    """The server refuses to evict a pod with two budgets. A few pods speak for the rest."""
    checked: list[Mapping[str, str]] = []
    warnings = 0
    async for pod in Pacer().each(pods):
        if pod.metadata.labels in checked:
            continue
        checked.append(pod.metadata.labels)
        if len(_BUDGETS.selecting(pod, ctx.caches, if_large=False)) > 1:
            message = f'Pod "{pod.namespace}"/"{pod.name}" matches multiple PodDisruptionBudgets.'
            ctx.event(pod, "MultiplePodDisruptionBudgets", message, warning=True)
            warnings += 1
        if warnings == _MAX_WARNINGS or len(checked) == _MAX_PODS_CHECKED:
            return
