"""The conditions of an autoscaler's status, with the Go binary's reasons and messages."""

from pyinformer import Context
from pyinformer.api import set_condition
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler, HorizontalPodAutoscalerCondition

_ABLE, _ACTIVE, _LIMITED = "AbleToScale", "ScalingActive", "ScalingLimited"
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

    def __init__(self, autoscaler: HorizontalPodAutoscaler, ctx: Context) -> None:
        self._autoscaler = autoscaler
        self._ctx = ctx
        self.status = autoscaler.status

    def set_condition(self, reason: str, detail: object = "") -> None:
        """Sets the condition that has this reason. `detail` is appended to its message."""
        type_, holds, message = _CONDITIONS.get(reason, _METRIC_FAILED)
        condition = HorizontalPodAutoscalerCondition(
            type=type_, status=str(holds), reason=reason, message=f"{message}{detail}"
        )
        conditions = set_condition(self.status.conditions, condition, self._ctx.now())
        self.status = self.status.replace(conditions=conditions)

    def warn(self, reason: str, message: str) -> None:
        self._ctx.event(self._autoscaler, reason, message, warning=True)
