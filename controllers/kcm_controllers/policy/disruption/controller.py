"""Writes the status of PodDisruptionBudgets, and clears stale `DisruptionTarget` conditions."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.notices import Notice, Notices
from kcm_controllers.common.pods import is_active, is_ready, is_terminating, observed_generation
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
from kcm_controllers.policy.kind_finder import KindFinder, UnknownKind, qualified, scale_of
from kcm_controllers.policy.selector_text import selector_text
from pyinformer import Context, Controller, Watch
from pyinformer.api import equivalent, find_condition, set_condition
from pyinformer.api.apps.v1 import Deployment, ReplicaSet, StatefulSet
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import Pod, PodCondition, ReplicationController
from pyinformer.api.meta.v1 import ObjectMeta, OwnerReference
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.client import ApiError, Conflict, KubernetesError, NotFound
from pyinformer.runtime import Caches, Pacer

Workload = Deployment | ReplicaSet | StatefulSet | ReplicationController

_BUDGETS = SelectorIndex(PodDisruptionBudget, lambda budget: budget.spec.selector)
_RETRY_SECONDS = 10.0
_MAX_WARNINGS = 3
_MAX_PODS_CHECKED = 100

_TARGET = "DisruptionTarget"
WORKLOADS: tuple[type[Any], ...] = (Deployment, ReplicaSet, StatefulSet, ReplicationController)

_BY_NAME = {(kind.resource_type.group, kind.resource_type.kind): kind for kind in WORKLOADS}


async def total_scale(pods: Iterable[Pod], kinds: KindFinder, ctx: Context) -> int:
    """Sums the replica counts of the pods' owners, counting each owner once.

    Raises `ValueError` if an owner is gone or has no scale subresource.
    """
    scales: dict[str, int] = {}
    seen: set[str] = set()
    async for pod in Pacer().each(pods):
        if (reference := pod.controller_ref) is None or reference.uid in seen:
            continue
        seen.add(reference.uid)
        owner = _cached_owner(reference, pod.namespace, ctx.caches) or await _live_scale(
            reference, pod.namespace, kinds, ctx
        )
        if owner is None:
            raise ValueError(f'found no controllers for pod "{pod.name}"')
        scales[owner.uid] = owner.spec.replicas or 0
    return sum(scales.values())


def _cached_owner(reference: OwnerReference, namespace: str, caches: Caches) -> Workload | None:
    """Finds a built-in owner in the caches.

    A ReplicaSet resolves to its Deployment, because the ReplicaSets' sum is too high in a rollout.
    """
    kind = _BY_NAME.get((reference.api_version.rpartition("/")[0], reference.kind))
    owner: Workload | None = caches[kind].get(f"{namespace}/{reference.name}") if kind else None
    if owner is None or owner.uid != reference.uid:
        return None
    if kind is ReplicaSet and (above := owner.controller_ref) and above.kind == "Deployment":
        return _cached_owner(above, namespace, caches) or owner
    return owner


async def _live_scale(
    reference: OwnerReference, namespace: str, kinds: KindFinder, ctx: Context
) -> Scale | None:
    try:
        kind = await kinds.find(ctx.client, reference.api_version, reference.kind)
    except UnknownKind:
        raise UnknownKind(
            f'no matches for kind "{reference.kind}" in version "{reference.api_version}"'
        ) from None
    if "scale" not in kind.subresources:
        name = qualified(kind.resource_type)
        raise ValueError(f"{name} does not implement the scale subresource")
    try:
        scale = await scale_of(ctx.client, kind, namespace, reference.name).get(Scale)
    except NotFound:
        return None
    return scale if scale.uid == reference.uid else None


def _budgets_of_workload(workload: Workload, caches: Caches) -> list[str]:
    if not _BUDGETS.has_any_in(workload.namespace, caches):
        return []
    template = workload.spec.template
    labels = template.metadata.labels if template else {}
    template_pod = Pod(metadata=ObjectMeta(namespace=workload.namespace, labels=labels))
    return _BUDGETS.keys(template_pod, caches)


def _budget_matters(old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> bool:
    """Ignores the write of a failed status, whose message may differ at each try.

    A timer retries the failure instead.
    """
    if old is None or new is None or old.metadata.generation != new.metadata.generation:
        return True
    return not (has_failed(old) and has_failed(new))


def _pod_matters(old: Pod | None, new: Pod | None) -> bool:
    def fields(pod: Pod) -> object:
        return pod.metadata.labels, pod.controller_ref, is_terminating(pod), is_ready(pod)

    return old is None or new is None or fields(old) != fields(new)


def _workload_matters(old: Workload | None, new: Workload | None) -> bool:
    fields = attrgetter("spec.replicas", "controller_ref")
    return old is None or new is None or fields(old) != fields(new)


class DisruptionController(Controller[PodDisruptionBudget]):
    """Writes each budget's status, which the eviction API also writes.

    No granted eviction is lost, because each write carries the resourceVersion that was read. A pod
    whose eviction was granted counts as unhealthy while its deletion is awaited.
    """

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
            ctx.requeue_after(_RETRY_SECONDS)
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
            # The stored status may allow evictions that the rejected one would forbid.
            status = failed_status(budget, str(error), ctx.now())
            ctx.requeue_after(_RETRY_SECONDS)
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
    """Warns on a few of the pods that match several budgets. The server will not evict them."""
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


def _target_condition(pod: Pod) -> PodCondition | None:
    """Returns the pod's `DisruptionTarget` condition, if it is one that can go stale.

    No deletion follows a termination by the kubelet, so that condition stays.
    """
    if _TARGET.encode() not in pod.status.to_json():
        return None  # This is asked at every pod event, and decoding the conditions is slow.
    condition = find_condition(pod.status.conditions, _TARGET)
    if (
        condition
        and condition.status == "True"
        and condition.reason != "TerminationByKubelet"
        and is_active(pod)
    ):
        return condition
    return None


def seconds_until_stale(pod: Pod, now: datetime) -> float | None:
    """Returns 0 if the condition is already stale, and None if the pod has none that can be."""
    if (condition := _target_condition(pod)) is None:
        return None
    since = condition.last_transition_time
    return max(0, (EVICTION_TIMEOUT - (now - since)).total_seconds()) if since else 0


class StaleTargetController(Controller[Pod]):
    """Sets `DisruptionTarget` to False on a pod that was not deleted after all."""

    def __init__(self, *, tracks_generations: bool = True) -> None:
        self._tracks_generations = tracks_generations
        super().__init__(
            Pod,
            name="stale-pod-disruption",
            when=lambda _, new: new is not None and _target_condition(new) is not None,
            workers=1,
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if wait := seconds_until_stale(pod, ctx.now()):
            ctx.requeue_after(wait)
        elif wait == 0:
            generation = observed_generation(pod, self._tracks_generations)
            cleared = PodCondition(type=_TARGET, status="False", observed_generation=generation)
            conditions = set_condition(pod.status.conditions, cleared, ctx.now())
            await report_status(ctx, pod, pod.status.replace(conditions=conditions))
