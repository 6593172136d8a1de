"""The ResourceClaim controllers' metrics."""

from kcm_controllers.common.metrics import GaugeTask, ScrapedGauge, census, counter
from kcm_controllers.common.resource_claims import has_admin_access
from pyinformer import Index
from pyinformer.api.resource.v1 import ResourceClaim

_PREFIX = "resourceclaim_controller"
_CREATES = counter(f"{_PREFIX}_creates_total", "Requests to create one.", "admin_access", "status")
_CLAIMS = ScrapedGauge(f"{_PREFIX}_resource_claims", "ResourceClaims.", "admin_access", "allocated")


def _admin_access(claim: ResourceClaim) -> str:
    return "true" if has_admin_access(claim) else "false"


def _labels(claim: ResourceClaim) -> list[tuple[str, str]]:
    return [(_admin_access(claim), "false" if claim.status.allocation is None else "true")]


def count_creation(claim: ResourceClaim, status: str) -> None:
    _CREATES.labels(_admin_access(claim), status).value += 1


def claim_gauges() -> GaugeTask:
    return census("resourceclaim-gauges", [(_CLAIMS, Index(ResourceClaim, "census", _labels))])
