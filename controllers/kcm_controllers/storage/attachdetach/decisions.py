"""Decides which volumes may be detached, and what a node's status and pods' Events say."""

from collections.abc import Collection, Iterable, Sequence

from kcm_controllers.common.nodes import has_out_of_service_taint, is_ready
from kcm_controllers.storage.attachdetach.disks import attachment_name
from pyinformer.api.core.v1 import Node, Pod

_MANAGED = "volumes.kubernetes.io/controller-managed-attach-detach"


def is_managed(node: Node) -> bool:
    return _MANAGED in node.metadata.annotations


def detachable(unwanted: dict[str, bool], node: Node) -> set[str]:
    """Returns the unwanted attachments that are safe to delete.

    Detaching a mounted volume can corrupt it, so that happens only on a node that is out of
    service, or unready past the timeout. `unwanted` maps each attachment to whether its timeout has
    passed.
    """
    if not unwanted or has_out_of_service_taint(node):
        return set(unwanted)
    mounted = {attachment_name(name, node.name) for name in node.status.volumes_in_use}
    is_down = not is_ready(node)
    return {
        name
        for name, timed_out in unwanted.items()
        if name not in mounted or (timed_out and is_down)
    }


def reported(node: Node, wanted: Iterable[str], staying: Collection[str]) -> list[str]:
    """Returns the names for `volumesAttached`.

    `staying` holds the completed attachments that are not about to be deleted. Volumes that are not
    CSI are neither added nor removed.
    """
    listed = [each.name for each in node.status.volumes_attached]
    not_csi = {name for name in listed if attachment_name(name, node.name) is None}
    # A volume in use is listed again if it was removed for a detach that then proved unsafe.
    names = dict.fromkeys([*listed, *wanted, *node.status.volumes_in_use])
    return [
        name for name in names if name in not_csi or attachment_name(name, node.name) in staying
    ]


def multi_attach_message(volume: str, namespace: str, holders: Sequence[Pod]) -> str:
    """Words the Multi-Attach Event. Pods in other namespaces are counted but not named."""
    same_namespace = sorted(each.name for each in holders if each.namespace == namespace)
    parts = [f"pod(s) {', '.join(same_namespace)}"] if same_namespace else []
    if elsewhere := len(holders) - len(same_namespace):
        parts.append(f"{elsewhere} pod(s) in different namespaces")
    why = (
        f"Volume is already used by {' and '.join(parts)}"
        if parts
        else "Volume is already exclusively attached to one node and can't be attached to another"
    )
    return f'Multi-Attach error for volume "{volume}" {why}'
