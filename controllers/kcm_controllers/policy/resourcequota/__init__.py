"""Keeps the usage in the status of ResourceQuotas, from which admission decides."""

from kcm_controllers.policy.resourcequota.controller import ResourceQuotaController

__all__ = ["ResourceQuotaController"]
