"""Creates ResourceClaims for pods from templates, and releases them when the pods are done."""

from kcm_controllers.storage.resourceclaim.controllers import (
    ClaimReleaseController,
    PodClaimsController,
)

__all__ = ["ClaimReleaseController", "PodClaimsController"]
