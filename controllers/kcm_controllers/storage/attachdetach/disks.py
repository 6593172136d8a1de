"""Translates CSI volumes and migrated in-tree volumes to disks, and names their attachments.

The kubelet and the CSI sidecars derive the same handles and names, so these must match exactly. A
volume without a valid handle has no disk, and is not attached.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from kcm_controllers.storage import in_tree
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeSpec, Volume
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storage.v1 import VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec

_PREFIX = "kubernetes.io/csi/"

_ZONE_LABELS = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"
_AZURE_RESOURCE_GROUP = "kubernetes.io/azure-file-resource-group"


class Disk(NamedTuple):
    """A volume as its CSI driver knows it. The driver and the handle identify it, not the name."""

    name: str
    """The PersistentVolume's name, or the name that Events use for an inline volume."""
    driver: str
    handle: str
    is_shareable: bool
    inline: PersistentVolumeSpec | None = None
    """The `inlineVolumeSpec` of a volume that has no PersistentVolume."""

    @property
    def status_name(self) -> str:
        """The disk's name in a node's `volumesAttached` and `volumesInUse`."""
        return f"{_PREFIX}{self.driver}^{self.handle}"

    def attachment_name(self, node: str) -> str:
        return _attachment_name(self.driver, self.handle, node)

    def attachment_names(self, nodes: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Yields each node with its attachment's name.

        A handle may be long, so it is hashed once.
        """
        start = hashlib.sha256(f"{self.handle}{self.driver}".encode())
        for node in nodes:
            digest = start.copy()
            digest.update(node.encode())
            yield node, f"csi-{digest.hexdigest()}"

    def attachment(self, node: str) -> VolumeAttachment:
        source = VolumeAttachmentSource(
            persistent_volume_name=None if self.inline else self.name,
            inline_volume_spec=self.inline,
        )
        return VolumeAttachment(
            metadata=ObjectMeta(name=self.attachment_name(node)),
            spec=VolumeAttachmentSpec(attacher=self.driver, node_name=node, source=source),
        )


def _attachment_name(driver: str, handle: str, node: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()


def attachment_name(status_name: str, node: str) -> str | None:
    """Converts a name in a node's status to an attachment's name, or to None if it is not CSI."""
    if not status_name.startswith(_PREFIX):
        return None
    driver, _, handle = status_name.removeprefix(_PREFIX).partition("^")
    return _attachment_name(driver, handle, node)


def _ebs_handle(volume_id: str) -> str | None:
    """Accepts a bare volume ID, or one of the form `aws://zone/vol-…`."""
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
    """Returns an in-tree volume's CSI handle.

    Azure File needs a namespace, so callers handle it.
    """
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
        # A writable GCE disk attaches to one node only, whatever its access modes say.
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
    """Translates an in-tree volume that is written inline in a pod in `namespace`."""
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
