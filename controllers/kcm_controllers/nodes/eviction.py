"""Evicting a pod for a taint, of its node or of a device: the writes, and their metrics."""

from kcm_controllers.common.metrics import counter, histogram
from kcm_controllers.common.pods import condition_patch
from kcm_controllers.common.writes import delete, preconditions
from pyinformer import Context
from pyinformer.api.core.v1 import Pod, PodCondition

MAX_WAIT = 86400
"""`tolerationSeconds` may exceed what a timer accepts, so a long wait is made in steps."""


async def mark_and_delete(pod: Pod, version: str | None, why: PodCondition, ctx: Context) -> bool:
    """Sets the `DisruptionTarget` condition and deletes the pod. Returns False if it was gone."""
    target = why.replace(type="DisruptionTarget", status="True")
    status = {"conditions": [condition_patch(pod, target, ctx.now())]}
    patch = {"metadata": preconditions(pod, version), "status": status}
    await ctx.client.patch(
        Pod, pod.name, patch, namespace=pod.namespace, type="strategic", subresource="status"
    )
    return await delete(ctx.client, pod)


class EvictionMetrics:
    def __init__(self, prefix: str) -> None:
        self._deletions = counter(f"{prefix}_pod_deletions_total", "Evicted pods.")
        self._delays = histogram(
            f"{prefix}_pod_deletion_duration_seconds",
            "From the moment that a pod was due for eviction to its deletion.",
            bounds=[0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 60, 120, 180, 240],
        )

    def show(self) -> None:
        """Makes the series appear, at zero."""
        self._deletions.labels()
        self._delays.labels()

    def count(self, seconds_late: float) -> None:
        self._deletions.labels().value += 1
        self._delays.labels().observe(seconds_late)
