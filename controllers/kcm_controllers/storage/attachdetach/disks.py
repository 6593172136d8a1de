"""A volume as its CSI driver knows it, and the names that the kubelet derives for it too."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyinformer.api.core.v1 import PersistentVolumeSpec
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storage.v1 import VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec

_PREFIX = "kubernetes.io/csi/"


class Disk(NamedTuple):
    """Two volumes with the same driver and handle are one disk, whatever their names."""

    name: str
    """The PersistentVolume's name, or what stands for it in the Events of an inline volume."""
    driver: str
    handle: str
    is_shareable: bool
    inline: PersistentVolumeSpec | None = None
    """What the attacher is told of a volume that has no PersistentVolume."""

    @property
    def status_name(self) -> str:
        """Its name in a node's `volumesAttached` and `volumesInUse`."""
        return f"{_PREFIX}{self.driver}^{self.handle}"

    def attachment_name(self, node: str) -> str:
        return _attachment_name(self.driver, self.handle, node)

    def attachment_names(self, nodes: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Gives each node with the name. A handle may be long, so it is hashed only once."""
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
    """The result is None unless the name is that of a CSI volume."""
    if not status_name.startswith(_PREFIX):
        return None
    driver, _, handle = status_name.removeprefix(_PREFIX).partition("^")
    return _attachment_name(driver, handle, node)
