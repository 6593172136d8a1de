"""Binds claims to volumes, and releases the volumes of claims that are gone."""

from kcm_controllers.storage.binder.claims import ClaimBinder
from kcm_controllers.storage.binder.metrics import volume_gauges
from kcm_controllers.storage.binder.volumes import VolumeReclaimer

__all__ = ["ClaimBinder", "VolumeReclaimer", "volume_gauges"]
