"""The names of an attached volume, which the kubelet derives too."""

import hashlib

from pyinformer.api.core.v1 import PersistentVolume

_PREFIX = "kubernetes.io/csi/"


def status_name(volume: PersistentVolume) -> str | None:
    """As in a node's `volumesAttached` and `volumesInUse`. None unless it is a CSI volume."""
    csi = volume.spec.csi
    return None if csi is None else f"{_PREFIX}{csi.driver}^{csi.volume_handle}"


def attachment_name(name_in_status: str, node: str) -> str | None:
    if not name_in_status.startswith(_PREFIX):
        return None
    driver, _, handle = name_in_status.removeprefix(_PREFIX).partition("^")
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()
