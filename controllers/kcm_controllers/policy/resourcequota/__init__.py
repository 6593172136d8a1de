"""Keeps the usage in each ResourceQuota's status, which quota admission checks."""

from kcm_controllers.policy.resourcequota.controller import ResourceQuotaController

__all__ = ["ResourceQuotaController"]
