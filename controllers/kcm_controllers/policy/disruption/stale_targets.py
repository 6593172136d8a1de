"""Takes back the `DisruptionTarget` condition of a pod that was not deleted after all."""

from datetime import datetime

from kcm_controllers.common.pods import is_active
from kcm_controllers.common.writes import report_status
from kcm_controllers.policy.disruption.budget import EVICTION_TIMEOUT
from pyinformer import Context, Controller
from pyinformer.api import find_condition, set_condition
from pyinformer.api.core.v1 import Pod, PodCondition

_TARGET = "DisruptionTarget"


def _mark(pod: Pod) -> PodCondition | None:
    """The kubelet's own mark is followed by no deletion, and stays."""
    mark = find_condition(pod.status.conditions, _TARGET)
    if mark and mark.status == "True" and mark.reason != "TerminationByKubelet" and is_active(pod):
        return mark
    return None


def seconds_until_stale(pod: Pod, now: datetime) -> float | None:
    """0 if the pod's mark is stale, None if it has none that could become so."""
    if (mark := _mark(pod)) is None:
        return None
    since = mark.last_transition_time
    return max(0, (EVICTION_TIMEOUT - (now - since)).total_seconds()) if since else 0


class StaleTargetController(Controller[Pod]):
    def __init__(self) -> None:
        super().__init__(
            Pod,
            name="stale-pod-disruption",
            when=lambda _, new: new is not None and _mark(new) is not None,
            workers=1,
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if wait := seconds_until_stale(pod, ctx.now()):
            ctx.requeue_after(wait)
        elif wait == 0:
            generation = pod.metadata.generation
            lifted = PodCondition(type=_TARGET, status="False", observed_generation=generation)
            conditions = set_condition(pod.status.conditions, lifted, ctx.now())
            await report_status(ctx, pod, pod.status.replace(conditions=conditions))
