"""Creates ResourceClaims for pods from templates, and releases them when the pods are done."""

from kcm_controllers.storage.resourceclaim.controllers import (
    ClaimReleaseController,
    PodClaimsController,
)
from kcm_controllers.storage.resourceclaim.metrics import claim_gauges

__all__ = ["ClaimReleaseController", "PodClaimsController", "claim_gauges"]
