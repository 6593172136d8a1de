"""Keeps the status of PodDisruptionBudgets, which the eviction API reads to allow evictions."""

from kcm_controllers.policy.disruption.controller import DisruptionController, StaleTargetController

__all__ = ["DisruptionController", "StaleTargetController"]
