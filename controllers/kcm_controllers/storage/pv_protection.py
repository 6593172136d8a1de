"""Delays the deletion of a PersistentVolume while it is bound."""

from kcm_controllers.storage.protection import ProtectionController
from pyinformer import Context
from pyinformer.api.core.v1 import PersistentVolume


class VolumeProtectionController(ProtectionController[PersistentVolume]):
    finalizer = "kubernetes.io/pv-protection"

    def __init__(self) -> None:
        super().__init__(PersistentVolume, name="pv-protection-controller", workers=1)

    async def is_in_use(self, volume: PersistentVolume, ctx: Context) -> bool:
        # The finalizer's removal carries this resourceVersion, so a stale phase causes a conflict.
        return volume.status.phase == "Bound"
