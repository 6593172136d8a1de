"""ResourceClaims: made for pods from templates, and given up when their pods are done."""

from kcm_controllers.storage.resourceclaim.claims import ClaimReleaseController
from kcm_controllers.storage.resourceclaim.pods import PodClaimsController

__all__ = ["ClaimReleaseController", "PodClaimsController"]
