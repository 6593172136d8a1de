"""Keeps the status of PodDisruptionBudgets, from which the eviction API decides."""

from kcm_controllers.policy.disruption.controller import DisruptionController
from kcm_controllers.policy.disruption.stale_targets import StaleTargetController

__all__ = ["DisruptionController", "StaleTargetController"]
