"""Works out which disks a node's pods need attached."""

from collections.abc import Collection
from dataclasses import dataclass, field

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.attachdetach.disks import Disk, disk_of, inline_disk_of
from kcm_controllers.storage.pod_claims import (
    claims_of,
    has_storage,
    is_owned_by,
    needs_volumes,
    volume_summaries,
)
from pyinformer import Index
from pyinformer.api.core.v1 import (
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    Pod,
    Volume,
)
from pyinformer.api.storage.v1 import CSIDriver, CSINode, VolumeAttachment
from pyinformer.runtime import Caches, Pacer

_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"


def node_if_it_has_volumes(pod: Pod) -> list[str]:
    """Returns the pod's node if the pod has a claim or an inline disk. Most pods have neither."""
    return [pod.spec.node_name] if pod.spec.node_name and has_storage(pod.spec) else []


PODS_BY_NODE = Index(Pod, "volume-users", node_if_it_has_volumes)


def migrates_portworx(node: CSINode | None) -> bool:
    """Returns whether the node uses CSI for Portworx, the one plug-in that may not be migrated."""
    listed = node.metadata.annotations.get(_MIGRATED_PLUGINS, "") if node else ""
    return in_tree.PORTWORX.plugin in listed.split(",")


def needs_attaching(driver: CSIDriver | None) -> bool:
    return driver is None or driver.spec.attach_required is not False


def _unsupported_plugin(source: PersistentVolumeSpec | Volume) -> str | None:
    return "iscsi" if source.iscsi else "fc" if source.fc else None


@dataclass
class DesiredAttachment:
    disk: Disk
    pods: list[Pod] = field(default_factory=list)


@dataclass
class _PodVolumes:
    """One pod's volumes. They cannot change, so they are read once."""

    claims: dict[str, bool]
    inline: dict[str, Disk] = field(default_factory=dict)
    """The inline disks other than Portworx, keyed by attachment name."""
    portworx: dict[str, Disk] = field(default_factory=dict)
    unsupported: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    """Every attachment that the pod's volumes have resolved to at some time."""


@dataclass
class DesiredState:
    by_attachment: dict[str, DesiredAttachment] = field(default_factory=dict)
    kept: dict[str, list[Pod]] = field(default_factory=dict)
    """The attachments that must stay although their pods' claims no longer resolve to them."""
    unsupported: list[tuple[Pod, str]] = field(default_factory=list)
    """The pending pods with a volume that only an in-tree plug-in can attach, and its type."""


class NodeVolumes:
    """Computes one node's desired state, and remembers its pods' volumes between reconciles."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._pods: dict[str, _PodVolumes] = {}

    async def desired_state(
        self, present: Collection[VolumeAttachment], caches: Caches
    ) -> DesiredState:
        found, pacer = DesiredState(), Pacer()
        pods = caches[Pod].by_index(PODS_BY_NODE.name, self._node)
        pods = [pod async for pod in pacer.each(pods) if needs_volumes(pod)]
        self._pods = {pod.uid: self._pods[pod.uid] for pod in pods if pod.uid in self._pods}
        has_portworx = migrates_portworx(caches[CSINode].get(self._node))
        by_volume = {each.spec.source.persistent_volume_name: each.name for each in present}
        async for pod in pacer.each(pods):
            if pod.uid not in self._pods:
                self._pods[pod.uid] = await self._read(pod, pacer)
            known = self._pods[pod.uid]
            disks, unsupported = dict(known.inline), set(known.unsupported)
            if has_portworx:
                disks |= known.portworx
            async for name, is_ephemeral in pacer.each(known.claims.items()):
                claim = caches[PersistentVolumeClaim].get(f"{pod.namespace}/{name}")
                if claim is None or (is_ephemeral and not is_owned_by(claim, pod)):
                    continue
                if (volume := _bound_volume(claim, caches)) is None:
                    # The claim may have lost its volume before kcm started.
                    if pod.status.phase == "Running" and claim.spec.volume_name in by_volume:
                        known.used.add(by_volume[claim.spec.volume_name])
                elif kind := _unsupported_plugin(volume.spec):
                    unsupported.add(kind)
                elif (disk := disk_of(volume)) and (
                    has_portworx or not volume.spec.portworx_volume
                ):
                    disks[disk.attachment_name(self._node)] = disk
            for attachment in known.used.difference(disks):
                found.kept.setdefault(attachment, []).append(pod)
            known.used.update(disks)
            async for attachment, disk in pacer.each(disks.items()):
                if needs_attaching(caches[CSIDriver].get(disk.driver)):
                    found.by_attachment.setdefault(attachment, DesiredAttachment(disk)).pods.append(
                        pod
                    )
            if pod.status.phase == "Pending":
                found.unsupported += [(pod, kind) for kind in unsupported]
        return found

    async def _read(self, pod: Pod, pacer: Pacer) -> _PodVolumes:
        found = _PodVolumes(claims_of(pod))
        positions = [
            position for position, each in enumerate(volume_summaries(pod)) if each.is_inline_disk
        ]
        async for position in pacer.each(positions):
            volume = pod.spec.volumes[position]
            if kind := _unsupported_plugin(volume):
                found.unsupported.add(kind)
            elif disk := inline_disk_of(volume, pod.namespace):
                disks = found.portworx if volume.portworx_volume else found.inline
                disks[disk.attachment_name(self._node)] = disk
        return found


def _bound_volume(claim: PersistentVolumeClaim, caches: Caches) -> PersistentVolume | None:
    """Returns the claim's volume if its claimRef agrees, since a claim can name any volume."""
    if claim.status.phase != "Bound":
        return None
    volume = caches[PersistentVolume].get(claim.spec.volume_name)
    reference = volume.spec.claim_ref if volume else None
    return volume if reference is not None and reference.uid == claim.uid else None
