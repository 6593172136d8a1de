"""Scales the targets of HorizontalPodAutoscalers by their metrics."""

from kcm_controllers.policy.horizontalpodautoscaling.controller import (
    AutoscalerController,
    FirstSyncs,
)
from kcm_controllers.policy.horizontalpodautoscaling.tuning import Tuning

__all__ = ["AutoscalerController", "FirstSyncs", "Tuning"]
