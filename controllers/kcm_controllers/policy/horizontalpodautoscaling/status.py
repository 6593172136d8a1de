"""The conditions of an autoscaler's status, with the Go binary's reasons and messages."""

from pyinformer import Context
from pyinformer.api import find_condition, remove_condition, set_condition
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler, HorizontalPodAutoscalerCondition

_ABLE, _ACTIVE, _LIMITED = "AbleToScale", "ScalingActive", "ScalingLimited"
_ZERO = "ScaledToZero"
_CONTROLLER = "the HPA controller was"
_RECENT = "recent recommendations were"
_DESIRED = "the desired replica count is"
_CONDITIONS = {
    "SucceededGetScale": (_ABLE, True, f"{_CONTROLLER} able to get the target's current scale"),
    "FailedGetScale": (_ABLE, False, f"{_CONTROLLER} unable to get the target's current scale: "),
    "SucceededRescale": (_ABLE, True, f"{_CONTROLLER} able to update the target scale to "),
    "FailedUpdateScale": (_ABLE, False, f"{_CONTROLLER} unable to update the target scale: "),
    "ReadyForNewScale": (_ABLE, True, "recommended size matches current size"),
    "ScaleUpStabilized": (
        _ABLE,
        True,
        f"{_RECENT} lower than current one, applying the lowest recent recommendation",
    ),
    "ScaleDownStabilized": (
        _ABLE,
        True,
        f"{_RECENT} higher than current one, applying the highest recent recommendation",
    ),
    "ValidMetricFound": (
        _ACTIVE,
        True,
        "the HPA was able to successfully calculate a replica count from ",
    ),
    "ScalingDisabled": (
        _ACTIVE,
        False,
        "scaling is disabled since the replica count of the target is zero",
    ),
    "ScaledToZero": (_ZERO, True, "the HPA controller scaled the workload to zero"),
    "NotScaledToZero": (_ZERO, False, "the HPA controller did not scale the workload to zero"),
    "InvalidSelector": (_ACTIVE, False, ""),
    "AmbiguousSelector": (_ACTIVE, False, ""),
    "DesiredWithinRange": (_LIMITED, False, "the desired count is within the acceptable range"),
    "TooManyReplicas": (_LIMITED, True, f"{_DESIRED} more than the maximum replica count"),
    "TooFewReplicas": (_LIMITED, True, f"{_DESIRED} less than the minimum replica count"),
    "ScaleUpLimit": (_LIMITED, True, f"{_DESIRED} increasing faster than the maximum scale rate"),
    "ScaleDownLimit": (_LIMITED, True, f"{_DESIRED} decreasing faster than the maximum scale rate"),
}
_METRIC_FAILED = (_ACTIVE, False, "the HPA was unable to compute the replica count: ")


class StatusBuilder:
    """Builds an autoscaler's status and records its warnings during one sync."""

    def __init__(
        self, autoscaler: HorizontalPodAutoscaler, ctx: Context, tracks_generations: bool = False
    ) -> None:
        self._autoscaler = autoscaler
        self._ctx = ctx
        self.generation = autoscaler.metadata.generation if tracks_generations else None
        self.status = autoscaler.status

    @property
    def is_scaled_to_zero(self) -> bool:
        found = find_condition(self.status.conditions, _ZERO)
        return found is not None and found.status == "True"

    def drop_scaled_to_zero(self) -> None:
        self.status = self.status.replace(
            conditions=remove_condition(self.status.conditions, _ZERO)
        )

    def set_condition(self, reason: str, detail: object = "") -> None:
        """Sets the condition that has this reason. `detail` is appended to its message."""
        type_, holds, message = _CONDITIONS.get(reason, _METRIC_FAILED)
        condition = HorizontalPodAutoscalerCondition(
            type=type_,
            status=str(holds),
            reason=reason,
            message=f"{message}{detail}",
            observed_generation=self.generation or None,
        )
        conditions = set_condition(self.status.conditions, condition, self._ctx.now())
        self.status = self.status.replace(conditions=conditions)

    def warn(self, reason: str, message: str) -> None:
        self._ctx.event(self._autoscaler, reason, message, warning=True)
