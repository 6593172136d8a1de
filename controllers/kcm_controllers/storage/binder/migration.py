"""The annotation and finalizers that give a migrated plug-in's volumes to its CSI sidecars."""

from typing import TypeVar

from kcm_controllers.storage.in_tree import DRIVERS, MIGRATED_TO, PROVISIONED_BY, is_in_tree
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim

T = TypeVar("T", PersistentVolume, PersistentVolumeClaim)

PROVISIONER = (
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)
_IN_TREE_DELETER = "kubernetes.io/pv-controller"
_EXTERNAL_DELETER = "external-provisioner.volume.kubernetes.io/finalizer"


def _annotated(obj: T, provisioner: str | None) -> T:
    annotations = obj.metadata.annotations
    if provisioner is None or annotations.get(MIGRATED_TO, "") == DRIVERS.get(provisioner, ""):
        return obj
    return obj.merge({"metadata": {"annotations": {MIGRATED_TO: DRIVERS.get(provisioner)}}})


def migrated_claim(claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    """Returns `claim` itself if it needs no change."""
    stable, beta = map(claim.metadata.annotations.get, PROVISIONER)
    return _annotated(claim, beta if stable is None else stable)


def migrated_volume(volume: PersistentVolume) -> PersistentVolume:
    """Returns `volume` itself if it needs no change. No finalizer waits for an absent deleter."""
    provisioner = volume.metadata.annotations.get(PROVISIONED_BY)
    volume = _annotated(volume, provisioner)
    if provisioner is None or not is_in_tree(provisioner):
        return volume
    if provisioner in DRIVERS:
        obsolete = {_IN_TREE_DELETER}
    elif volume.spec.persistent_volume_reclaim_policy == "Delete":
        obsolete = {_EXTERNAL_DELETER}
    else:
        obsolete = {_IN_TREE_DELETER, _EXTERNAL_DELETER}
    if obsolete.isdisjoint(volume.metadata.finalizers):
        return volume
    finalizers = [name for name in volume.metadata.finalizers if name not in obsolete]
    return volume.replace(metadata=volume.metadata.replace(finalizers=finalizers))
