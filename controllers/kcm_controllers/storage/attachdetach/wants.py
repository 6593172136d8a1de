"""Which volumes a node's pods need attached."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.attachdetach.names import attachment_name, status_name
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, claim_name, was_made_for
from kcm_controllers.workloads.pods import has_finished, is_terminating
from pyinformer import Index
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim, Pod, Volume
from pyinformer.api.storage.v1 import CSIDriver
from pyinformer.runtime import Caches

_ATTACHED_IN_TREE = {*in_tree.MIGRATED, "fc", "iscsi"} - {"azureFile"}


@dataclass
class Want:
    volume: PersistentVolume
    name_in_status: str
    pods: list[Pod] = field(default_factory=list)


def node_if_it_has_volumes(pod: Pod) -> list[str]:
    """Nearly every pod has the projected volume of its token, and most have no other."""
    has_more = pod.spec.node_name and any(each.projected is None for each in pod.spec.volumes)
    return [pod.spec.node_name] if has_more else []


PODS_BY_NODE = Index(Pod, "volume-users", node_if_it_has_volumes)


def needs_volumes(pod: Pod) -> bool:
    """One that is being deleted does, until its containers have stopped."""
    if has_finished(pod):
        return False
    if not is_terminating(pod):
        return True
    status = pod.status
    containers = (
        *status.init_container_statuses,
        *status.container_statuses,
        *status.ephemeral_container_statuses,
    )
    return any(not (each.state.terminated or each.state.waiting) for each in containers)


def users_of(volume: PersistentVolume | None, caches: Caches) -> list[Pod]:
    if volume is None or (meant := volume.spec.claim_ref) is None:
        return []
    pods = caches[Pod].by_index(PODS_BY_CLAIM.name, f"{meant.namespace}/{meant.name}")
    return [pod for pod in pods if pod.spec.node_name and needs_volumes(pod)]


def _bound_volume(pod: Pod, source: Volume, caches: Caches) -> PersistentVolume | None:
    """Both sides must agree, or a claim could name a volume that is someone else's."""
    claim = caches[PersistentVolumeClaim].get(f"{pod.namespace}/{claim_name(pod, source) or ''}")
    if claim is None or claim.status.phase != "Bound":
        return None
    if source.ephemeral is not None and not was_made_for(claim, pod):
        return None
    volume = caches[PersistentVolume].get(claim.spec.volume_name)
    meant = volume.spec.claim_ref if volume else None
    return volume if meant is not None and meant.uid == claim.uid else None


def _mounts(node: str, caches: Caches) -> Iterator[tuple[Pod, Volume, PersistentVolume | None]]:
    for pod in filter(needs_volumes, caches[Pod].by_index(PODS_BY_NODE.name, node)):
        for source in pod.spec.volumes:
            yield pod, source, _bound_volume(pod, source, caches)


def wanted_on(node: str, caches: Caches) -> dict[str, Want]:
    """By the name of the VolumeAttachment."""
    found: dict[str, Want] = {}
    for pod, _, volume in _mounts(node, caches):
        if volume is None or volume.spec.csi is None:
            continue
        driver = caches[CSIDriver].get(volume.spec.csi.driver)
        if driver is None or driver.spec.attach_required is not False:
            name = status_name(volume) or ""
            found.setdefault(attachment_name(name, node) or "", Want(volume, name)).pods.append(pod)
    return found


def beyond_us(node: str, caches: Caches) -> Iterator[tuple[Pod, str]]:
    """The pods that wait for a volume which only an in-tree plug-in can attach, and its type."""
    for pod, source, volume in _mounts(node, caches):
        if pod.status.phase == "Pending":
            spec = source if volume is None else volume.spec
            if kind := in_tree.source_among(spec, _ATTACHED_IN_TREE):
                yield pod, kind
