"""The controllers that create pods' claims, and keep claims and volumes in use from deletion."""

from kcm.catalogue.entry import Entry, ForServer, Part, Server
from kcm.options import Options
from kcm_controllers.storage.ephemeral_volume import EphemeralVolumeController
from kcm_controllers.storage.pv_protection import VolumeProtectionController
from kcm_controllers.storage.pvc_protection import ClaimProtectionController
from kcm_controllers.storage.resourceclaim import (
    ClaimReleaseController,
    PodClaimsController,
    claim_gauges,
)
from kcm_controllers.storage.unused_claims import UnusedClaimController
from kcm_controllers.storage.vac_protection import AttributesClassProtectionController


def _claim_protection(_: Options, server: Server) -> list[Part]:
    marks_unused = server.features["PersistentVolumeClaimUnusedSinceTime"]
    return [ClaimProtectionController(), *([UnusedClaimController()] if marks_unused else [])]


def _resource_claims(_: Options, server: Server) -> list[Part]:
    creating = PodClaimsController(
        allows_admin_access=server.features["DRAAdminAccess"],
        allows_alternatives=server.features["DRAPrioritizedList"],
    )
    return [creating, ClaimReleaseController(), claim_gauges()]


ENTRIES = (
    Entry(
        "persistentvolume-protection-controller",
        "pv-protection",
        lambda _: VolumeProtectionController(),
    ),
    Entry(
        "persistentvolumeclaim-protection-controller",
        "pvc-protection",
        ForServer(_claim_protection),
    ),
    Entry(
        "volumeattributesclass-protection-controller",
        "volumeattributesclass-protection-controller",
        lambda _: AttributesClassProtectionController(),
        gates=("VolumeAttributesClass",),
    ),
    Entry(
        "ephemeral-volume-controller",
        "ephemeral-volume",
        lambda _: EphemeralVolumeController(),
        "ephemeral-volume-controller",
    ),
    Entry(
        "resourceclaim-controller",
        "resource-claim-controller",
        ForServer(_resource_claims),
        "resource-claim-controller",
        gates=("DynamicResourceAllocation",),
    ),
)
