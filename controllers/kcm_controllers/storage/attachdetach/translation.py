"""From a CSI volume or a migrated in-tree volume to its disk.

The kubelet and the CSI sidecars translate in-tree volumes too, and must arrive at the same handle.
A volume that has no valid handle has no disk, and is not attached.
"""

from typing import Any
from urllib.parse import unquote, urlsplit

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.attachdetach.disks import Disk
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeSpec, Volume

_ZONE_LABELS = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"
_AZURE_RESOURCE_GROUP = "kubernetes.io/azure-file-resource-group"


def _ebs_handle(volume_id: str) -> str | None:
    """The ID is bare, or has the form `aws://zone/vol-…`."""
    if not volume_id.startswith("aws://"):
        return volume_id
    try:
        bare = unquote(urlsplit(volume_id).path).strip("/")
    except ValueError:
        return None
    return bare if bare.startswith("vol-") and "/" not in bare else None


def _gce_handle(disk: str, zones: str) -> str | None:
    """A regional disk has several zones, such as `us-east1-b__us-east1-c`, all in one region."""
    place = f"zones/{zones or 'UNSPECIFIED'}"
    if "__" in zones:
        each = zones.split("__")
        regions = {zone.rpartition("-")[0] for zone in each}
        if len(regions) > 1 or any(zone.count("-") != 2 for zone in each):
            return None
        place = f"regions/{regions.pop()}"
    return f"projects/UNSPECIFIED/{place}/disks/{disk}"


def _azure_account(secret: str) -> str:
    return secret.partition("azure-storage-account-")[2].rpartition("-secret")[0] or secret


def _handle(source: PersistentVolumeSpec | Volume, zones: str = "") -> str | None:
    """This covers all but Azure File, whose handle depends on where the volume is written."""
    if ebs := source.aws_elastic_block_store:
        return _ebs_handle(ebs.volume_id)
    if gce := source.gce_persistent_disk:
        return _gce_handle(gce.pd_name, zones)
    if azure := source.azure_disk:
        return azure.disk_uri if azure.kind in (None, "Managed") else None
    if vsphere := source.vsphere_volume:
        return vsphere.volume_path
    named = source.cinder or source.portworx_volume
    return named.volume_id if named else None


def disk_of(volume: PersistentVolume) -> Disk | None:
    spec, modes = volume.spec, set(volume.spec.access_modes)
    is_shareable = not modes.isdisjoint(["ReadWriteMany", "ReadOnlyMany"])
    if spec.csi is not None:
        return Disk(volume.name, spec.csi.driver, spec.csi.volume_handle, is_shareable)
    if (migration := in_tree.migration_of(spec)) is None:
        return None
    if share := spec.azure_file:
        group = volume.metadata.annotations.get(_AZURE_RESOURCE_GROUP, "")
        namespace = share.secret_namespace or (spec.claim_ref.namespace if spec.claim_ref else "")
        parts = group, _azure_account(share.secret_name), share.share_name, volume.name, namespace
        handle = "#".join(parts) if namespace else None
    else:
        beta, stable = (volume.metadata.labels.get(label, "") for label in _ZONE_LABELS)
        handle = _handle(spec, beta or stable)
    if migration is in_tree.GCE_PD:
        # A GCE disk has one writer, whatever its PersistentVolume says.
        is_shareable = modes == {"ReadOnlyMany"}
    return None if handle is None else Disk(volume.name, migration.driver, handle, is_shareable)


def _inline_details(volume: Volume, namespace: str) -> tuple[str, dict[str, Any]]:
    """Returns the access mode, and the CSI source without its driver and handle."""

    def details(fs_type: str | None, read_only: bool | None, **attributes: str) -> dict[str, Any]:
        return {"fsType": fs_type, "readOnly": read_only, "volumeAttributes": attributes}

    once = "ReadWriteOnce"
    if ebs := volume.aws_elastic_block_store:
        return once, details(ebs.fs_type, ebs.read_only, partition=str(ebs.partition))
    if gce := volume.gce_persistent_disk:
        mode = "ReadOnlyMany" if gce.read_only else once
        return mode, details(gce.fs_type, gce.read_only, partition=str(gce.partition or ""))
    if azure := volume.azure_disk:
        given = {"cachingmode": azure.caching_mode or None, "fstype": azure.fs_type}
        attributes = {name: value for name, value in given.items() if value is not None}
        return once, details(azure.fs_type, azure.read_only, kind="Managed", **attributes)
    if share := volume.azure_file:
        secret = {"nodeStageSecretRef": {"name": share.secret_name, "namespace": namespace}}
        return "ReadWriteMany", details("", share.read_only, sharename=share.share_name) | secret
    if cinder := volume.cinder:
        return once, details(cinder.fs_type, cinder.read_only)
    if portworx := volume.portworx_volume:
        return "ReadOnlyMany" if portworx.read_only else once, details(portworx.fs_type, False)
    assert volume.vsphere_volume is not None
    policy = volume.vsphere_volume.storage_policy_name
    attributes = {"storagepolicyname": policy} if policy else {}
    return once, details(volume.vsphere_volume.fs_type, False, **attributes)


def inline_disk_of(volume: Volume, namespace: str) -> Disk | None:
    """Translates an in-tree volume that a pod in `namespace` holds itself."""
    if (migration := in_tree.migration_of(volume)) is None:
        return None
    if share := volume.azure_file:
        parts = "", _azure_account(share.secret_name), share.share_name, volume.name, namespace
        handle: str | None = "#".join(parts)
    else:
        handle = _handle(volume)
    if handle is None:
        return None
    driver, (mode, details) = migration.driver, _inline_details(volume, namespace)
    csi = {"driver": driver, "volumeHandle": handle} | {k: v for k, v in details.items() if v}
    spec = PersistentVolumeSpec.from_dict(
        {"accessModes": [mode], "csi": csi, "volumeMode": "Filesystem"}
    )
    name = handle if volume.azure_disk or volume.azure_file else f"{driver}-{handle}"
    if gce := volume.gce_persistent_disk:
        name = f"{driver}-{gce.pd_name}"
    return Disk(name, driver, handle, mode != "ReadWriteOnce", spec)
