"""The controllers that create pods' claims, and keep claims and volumes in use from deletion."""

from kcm.catalogue.entry import Entry
from kcm_controllers.storage.ephemeral_volume import EphemeralVolumeController
from kcm_controllers.storage.pv_protection import VolumeProtectionController
from kcm_controllers.storage.pvc_protection import ClaimProtectionController
from kcm_controllers.storage.resourceclaim import (
    ClaimReleaseController,
    PodClaimsController,
    claim_gauges,
)
from kcm_controllers.storage.vac_protection import AttributesClassProtectionController

ENTRIES = (
    Entry(
        "persistentvolume-protection-controller",
        "pv-protection",
        lambda _: VolumeProtectionController(),
    ),
    Entry(
        "persistentvolumeclaim-protection-controller",
        "pvc-protection",
        lambda _: ClaimProtectionController(),
    ),
    Entry(
        "volumeattributesclass-protection-controller",
        "volumeattributesclass-protection-controller",
        lambda _: AttributesClassProtectionController(),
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
        lambda _: (PodClaimsController(), ClaimReleaseController(), claim_gauges()),
        "resource-claim-controller",
    ),
)
