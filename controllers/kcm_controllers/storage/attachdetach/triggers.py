"""Which nodes a change concerns."""

from typing import Any

from kcm_controllers.nodes.readiness import is_ready
from kcm_controllers.storage.attachdetach import decisions, wants
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM
from pyinformer import Watch
from pyinformer.api.core.v1 import Node, PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.storage.v1 import CSIDriver, VolumeAttachment
from pyinformer.runtime import Caches


def _of_node(node: Node | None) -> tuple[object, ...]:
    if node is None or not decisions.is_managed(node):
        return ()
    status = node.status
    return (
        status.volumes_attached,
        status.volumes_in_use,
        node.spec.taints,
        is_ready(node),
    )


def node_changed(old: Node | None, new: Node | None) -> bool:
    return _of_node(old) != _of_node(new)


def _of_pod(pod: Pod | None) -> bool:
    return pod is not None and bool(wants.node_if_it_has_volumes(pod)) and wants.needs_volumes(pod)


def _by_claim(claim: PersistentVolumeClaim, caches: Caches) -> list[str]:
    pods = caches[Pod].by_index(PODS_BY_CLAIM.name, claim.key)
    return [pod.spec.node_name for pod in pods if pod.spec.node_name]


def _by_volume(volume: PersistentVolume | None, caches: Caches) -> list[str]:
    return [pod.spec.node_name for pod in wants.users_of(volume, caches)]


def _by_attachment(attachment: VolumeAttachment, caches: Caches) -> list[str]:
    """Other nodes may be waiting for it to go."""
    volume = caches[PersistentVolume].get(attachment.spec.source.persistent_volume_name or "")
    return [attachment.spec.node_name, *_by_volume(volume, caches)]


WATCHES: list[Watch[Any]] = [
    Watch(
        Pod,
        lambda pod, _: wants.node_if_it_has_volumes(pod),
        when=lambda old, new: _of_pod(old) != _of_pod(new),
    ),
    Watch(PersistentVolumeClaim, _by_claim),
    Watch(PersistentVolume, _by_volume),
    Watch(VolumeAttachment, _by_attachment),
    Watch(CSIDriver, lambda _, caches: map(str, caches[Pod].index_values(wants.PODS_BY_NODE.name))),
]
