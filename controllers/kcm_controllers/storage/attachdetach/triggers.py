"""Which nodes a change concerns. A volume may be shared by thousands, so few changes count."""

from collections.abc import Callable
from typing import Any, TypeVar

from kcm_controllers.common.nodes import has_out_of_service_taint, is_ready
from kcm_controllers.common.pods import is_active
from kcm_controllers.storage.attachdetach import decisions, wants
from kcm_controllers.storage.attachdetach.translation import disk_of
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM
from pyinformer import Watch
from pyinformer.api.core.v1 import Node, PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.storage.v1 import CSIDriver, CSINode
from pyinformer.runtime import Caches

T = TypeVar("T")


def _change_of(aspect: Callable[[T | None], object]) -> Callable[[T | None, T | None], bool]:
    return lambda old, new: aspect(old) != aspect(new)


def _of_node(node: Node | None) -> object:
    if node is None or not decisions.is_managed(node):
        return None
    attached = [each.name for each in node.status.volumes_attached]
    return attached, node.status.volumes_in_use, has_out_of_service_taint(node), is_ready(node)


node_changed = _change_of(_of_node)


def _pod_changed(old: Pod | None, new: Pod | None) -> bool:
    if not old or not new or (old.uid, old.spec.node_name) != (new.uid, new.spec.node_name):
        return True
    if (is_active(old) and is_active(new)) or not wants.node_if_it_has_volumes(new):
        return False
    return wants.needs_volumes(old) != wants.needs_volumes(new)


def _of_claim(claim: PersistentVolumeClaim | None) -> object:
    if claim is None or claim.status.phase != "Bound":
        return None
    return claim.uid, claim.spec.volume_name, claim.controller_ref and claim.controller_ref.uid


def _of_volume(volume: PersistentVolume | None) -> object:
    if volume is None or volume.spec.claim_ref is None:
        return None
    return volume.spec.claim_ref.uid, disk_of(volume)


def _nodes_using(claim: str, caches: Caches) -> set[str]:
    return {pod.spec.node_name for pod in caches[Pod].by_index(PODS_BY_CLAIM.name, claim)} - {""}


def _by_volume(volume: PersistentVolume, caches: Caches) -> set[str]:
    meant = volume.spec.claim_ref
    return _nodes_using(f"{meant.namespace}/{meant.name}", caches) if meant else set()


WATCHES: list[Watch[Any]] = [
    Watch(Pod, lambda pod, _: wants.node_if_it_has_volumes(pod), when=_pod_changed),
    Watch(
        PersistentVolumeClaim,
        lambda claim, caches: _nodes_using(claim.key, caches),
        when=_change_of(_of_claim),
    ),
    Watch(PersistentVolume, _by_volume, when=_change_of(_of_volume)),
    Watch(CSINode, lambda node, _: [node.name], when=_change_of(wants.migrates_portworx)),
    Watch(
        CSIDriver,
        lambda _, caches: map(str, caches[Pod].index_values(wants.PODS_BY_NODE.name)),
        when=_change_of(wants.needs_attaching),
    ),
]
