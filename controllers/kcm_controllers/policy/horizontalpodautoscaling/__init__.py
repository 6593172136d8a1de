"""Scales the targets of HorizontalPodAutoscalers by their metrics."""

from kcm_controllers.policy.horizontalpodautoscaling.controller import (
    AutoscalerController,
    InitialSyncs,
)
from kcm_controllers.policy.horizontalpodautoscaling.metrics import autoscaler_gauges
from kcm_controllers.policy.horizontalpodautoscaling.replicas import AutoscalerSettings

__all__ = ["AutoscalerController", "AutoscalerSettings", "InitialSyncs", "autoscaler_gauges"]
