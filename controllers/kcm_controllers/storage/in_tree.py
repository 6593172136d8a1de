"""The in-tree volume plug-ins: those that a CSI driver stands in for, and those that kcm lacks."""

from typing import NamedTuple

from pyinformer.api.core.v1 import PersistentVolumeSpec, Volume

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
MIGRATED_TO = "pv.kubernetes.io/migrated-to"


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
    """The message of the warning for a volume whose plug-in has no CSI driver to stand in."""
    return f"{action} needs an in-tree volume plug-in, and kcm has none; use a CSI driver"
