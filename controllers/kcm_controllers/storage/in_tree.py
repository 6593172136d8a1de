"""The volumes that only the Go binary's built-in plug-ins can serve."""

from collections.abc import Collection

from pyinformer.api.core.v1 import PersistentVolumeSpec, Volume

MIGRATED = (
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cinder",
    "gcePersistentDisk",
    "portworxVolume",
    "vsphereVolume",
)
"""The sources that the Go binary translates for CSI drivers."""


def source_among(volume: PersistentVolumeSpec | Volume, sources: Collection[str]) -> str | None:
    return next((member for member in volume.to_dict() if member in sources), None)


def is_in_tree(provisioner: str) -> bool:
    return provisioner.startswith("kubernetes.io/")


def unsupported(action: str) -> str:
    """The message of the warning that such a volume gets."""
    return f"{action} needs an in-tree volume plug-in, and kcm has none; use a CSI driver"
