"""CSI migration: the driver that replaces each in-tree plug-in, and the annotations for it."""

from typing import NamedTuple, TypeVar

from pyinformer.api.core.v1 import (
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    Volume,
)

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
MIGRATED_TO = "pv.kubernetes.io/migrated-to"

T = TypeVar("T", PersistentVolume, PersistentVolumeClaim)

PROVISIONER = (
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)
_IN_TREE_FINALIZER = "kubernetes.io/pv-controller"
_EXTERNAL_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"


class Migration(NamedTuple):
    plugin: str
    driver: str


EBS = Migration("kubernetes.io/aws-ebs", "ebs.csi.aws.com")
AZURE_DISK = Migration("kubernetes.io/azure-disk", "disk.csi.azure.com")
AZURE_FILE = Migration("kubernetes.io/azure-file", "file.csi.azure.com")
CINDER = Migration("kubernetes.io/cinder", "cinder.csi.openstack.org")
GCE_PD = Migration("kubernetes.io/gce-pd", "pd.csi.storage.gke.io")
PORTWORX = Migration("kubernetes.io/portworx-volume", "pxd.portworx.com")
VSPHERE = Migration("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com")

_BY_FIELD = {
    "aws_elastic_block_store": EBS,
    "azure_disk": AZURE_DISK,
    "azure_file": AZURE_FILE,
    "cinder": CINDER,
    "gce_persistent_disk": GCE_PD,
    "portworx_volume": PORTWORX,
    "vsphere_volume": VSPHERE,
}
DRIVERS = dict(_BY_FIELD.values())
"""The CSI driver of each migrated plug-in."""


def migration_of(volume: PersistentVolumeSpec | Volume) -> Migration | None:
    return next((each for name, each in _BY_FIELD.items() if getattr(volume, name)), None)


def is_in_tree(provisioner: str) -> bool:
    return provisioner.startswith("kubernetes.io/")


def unsupported(action: str) -> str:
    """Returns the warning for a volume whose plug-in has not been migrated to CSI."""
    return f"{action} needs an in-tree volume plug-in, and kcm has none; use a CSI driver"


def _with_migrated_to(obj: T, provisioner: str | None) -> T:
    annotations = obj.metadata.annotations
    if provisioner is None or annotations.get(MIGRATED_TO, "") == DRIVERS.get(provisioner, ""):
        return obj
    return obj.merge({"metadata": {"annotations": {MIGRATED_TO: DRIVERS.get(provisioner)}}})


def migrated_claim(claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    """Corrects the `migrated-to` annotation. Returns `claim` itself if it needs no change."""
    stable, beta = map(claim.metadata.annotations.get, PROVISIONER)
    return _with_migrated_to(claim, beta if stable is None else stable)


def migrated_volume(volume: PersistentVolume) -> PersistentVolume:
    """Corrects the `migrated-to` annotation, and drops finalizers that nothing would remove.

    Returns `volume` itself if it needs no change.
    """
    provisioner = volume.metadata.annotations.get(PROVISIONED_BY)
    volume = _with_migrated_to(volume, provisioner)
    if provisioner is None or not is_in_tree(provisioner):
        return volume
    if provisioner in DRIVERS:
        obsolete = {_IN_TREE_FINALIZER}
    elif volume.spec.persistent_volume_reclaim_policy == "Delete":
        obsolete = {_EXTERNAL_FINALIZER}
    else:
        obsolete = {_IN_TREE_FINALIZER, _EXTERNAL_FINALIZER}
    if obsolete.isdisjoint(volume.metadata.finalizers):
        return volume
    finalizers = [name for name in volume.metadata.finalizers if name not in obsolete]
    return volume.replace(metadata=volume.metadata.replace(finalizers=finalizers))
