"""Keeps the usage in each ResourceQuota's status, which quota admission checks."""

from kcm_controllers.policy.resourcequota.controller import ResourceQuotaController
from kcm_controllers.policy.resourcequota.metering import Metering

__all__ = ["Metering", "ResourceQuotaController"]
