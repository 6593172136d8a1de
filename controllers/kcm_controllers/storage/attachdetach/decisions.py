"""When a volume may be attached, and when it may be taken from a node."""

from collections.abc import Collection, Iterable, Sequence

from kcm_controllers.nodes.readiness import has_out_of_service_taint, is_ready
from kcm_controllers.storage.attachdetach.names import attachment_name
from pyinformer.api.core.v1 import AttachedVolume, Node, PersistentVolume, Pod

_MANAGED = "volumes.kubernetes.io/controller-managed-attach-detach"


def is_managed(node: Node) -> bool:
    return _MANAGED in node.metadata.annotations


def is_shareable(volume: PersistentVolume) -> bool:
    return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(volume.spec.access_modes)


def may_detach(attachment: str, node: Node, *, overdue: bool) -> bool:
    """Taking a mounted volume can corrupt it, so that needs a node that is known or thought dead.

    `overdue` says that no pod has wanted it for long.
    """
    if all(attachment_name(name, node.name) != attachment for name in node.status.volumes_in_use):
        return True
    if has_out_of_service_taint(node):
        return True
    return overdue and not is_ready(node)


def reported(
    node: Node, wanted: Iterable[str], staying: Collection[str], foreign: Collection[str]
) -> tuple[AttachedVolume, ...]:
    """The node's `volumesAttached`, given the attachments that are done and are `staying`.

    What is not CSI, or belongs to a `foreign` attachment, is neither added nor removed.
    """
    kept = [
        each
        for each in node.status.volumes_attached
        if attachment_name(each.name, node.name) in (None, *staying, *foreign)
    ]
    listed = {each.name for each in kept}
    # One in use is put back if it was taken off the list for a detach that then could not be.
    names = dict.fromkeys([*wanted, *node.status.volumes_in_use])
    added = (n for n in names if n not in listed and attachment_name(n, node.name) in staying)
    return (*kept, *(AttachedVolume(name=name, device_path="") for name in added))


def multi_attach_message(volume: PersistentVolume, pod: Pod, holders: Sequence[Pod]) -> str:
    """Pods of other namespaces are counted, and not named."""
    near = sorted(each.name for each in holders if each.namespace == pod.namespace)
    parts = [f"pod(s) {', '.join(near)}"] if near else []
    if far := len(holders) - len(near):
        parts.append(f"{far} pod(s) in different namespaces")
    why = (
        f"Volume is already used by {' and '.join(parts)}"
        if parts
        else "Volume is already exclusively attached to one node and can't be attached to another"
    )
    return f'Multi-Attach error for volume "{volume.name}" {why}'
