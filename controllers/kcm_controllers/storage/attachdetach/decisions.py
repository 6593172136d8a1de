"""When a volume may be taken from a node, and what the node and its pods are told."""

from collections.abc import Collection, Iterable, Sequence

from kcm_controllers.common.nodes import has_out_of_service_taint, is_ready
from kcm_controllers.storage.attachdetach.disks import attachment_name
from pyinformer.api.core.v1 import Node, Pod

_MANAGED = "volumes.kubernetes.io/controller-managed-attach-detach"


def is_managed(node: Node) -> bool:
    return _MANAGED in node.metadata.annotations


def detachable(unwanted: dict[str, bool], node: Node) -> set[str]:
    """Taking a mounted volume can corrupt it, so that needs a node that is known or thought dead.

    `unwanted` says of each attachment whether it is long since a pod wanted it.
    """
    if not unwanted or has_out_of_service_taint(node):
        return set(unwanted)
    mounted = {attachment_name(name, node.name) for name in node.status.volumes_in_use}
    is_down = not is_ready(node)
    return {name for name, late in unwanted.items() if name not in mounted or (late and is_down)}


def reported(node: Node, wanted: Iterable[str], staying: Collection[str]) -> list[str]:
    """The names for `volumesAttached`, given the attachments that are done and are `staying`.

    What is not CSI is neither added nor removed.
    """
    listed = [each.name for each in node.status.volumes_attached]
    theirs = {name for name in listed if attachment_name(name, node.name) is None}
    # One in use is put back if it was taken off the list for a detach that then could not be.
    names = dict.fromkeys([*listed, *wanted, *node.status.volumes_in_use])
    return [name for name in names if name in theirs or attachment_name(name, node.name) in staying]


def multi_attach_message(volume: str, namespace: str, holders: Sequence[Pod]) -> str:
    """Pods of other namespaces are counted, and not named."""
    near = sorted(each.name for each in holders if each.namespace == namespace)
    parts = [f"pod(s) {', '.join(near)}"] if near else []
    if far := len(holders) - len(near):
        parts.append(f"{far} pod(s) in different namespaces")
    why = (
        f"Volume is already used by {' and '.join(parts)}"
        if parts
        else "Volume is already exclusively attached to one node and can't be attached to another"
    )
    return f'Multi-Attach error for volume "{volume}" {why}'
