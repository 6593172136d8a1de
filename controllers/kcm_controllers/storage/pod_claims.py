"""Which PersistentVolumeClaims and in-tree disks a pod names.

Every version of every pod passes through here, and one pod may have 50,000 volumes. So they are
read from its JSON in one pass, which is some ten times quicker than by attribute and keeps nothing.
"""

import msgspec

from pyinformer import Index
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod


class _Present(msgspec.Struct, gc=False):
    """Stands for a source whose members do not matter here."""


class _ClaimSource(msgspec.Struct, rename="camel", gc=False):
    claim_name: str = ""


class VolumeOutline(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _Present | None = None
    aws_elastic_block_store: _Present | None = None
    azure_disk: _Present | None = None
    azure_file: _Present | None = None
    cinder: _Present | None = None
    fc: _Present | None = None
    gce_persistent_disk: _Present | None = None
    iscsi: _Present | None = None
    portworx_volume: _Present | None = None
    vsphere_volume: _Present | None = None

    @property
    def is_inline_disk(self) -> bool:
        cloud = self.aws_elastic_block_store or self.gce_persistent_disk or self.cinder
        azure = self.azure_disk or self.azure_file
        others = self.portworx_volume or self.vsphere_volume or self.fc or self.iscsi
        return bool(cloud or azure or others)


class _Spec(msgspec.Struct, gc=False):
    volumes: list[VolumeOutline] | None = None


_decode = msgspec.json.Decoder(_Spec).decode


def outlines(pod: Pod) -> list[VolumeOutline]:
    """The outlines are in the order of `pod.spec.volumes`."""
    return _decode(pod.spec.to_json()).volumes or []


def claims_of(pod: Pod) -> dict[str, bool]:
    """For each claim's name, whether the pod has it only as an ephemeral volume."""
    found: dict[str, bool] = {}
    for volume in outlines(pod):
        if volume.ephemeral is not None:
            found.setdefault(f"{pod.name}-{volume.name}", True)
        elif volume.persistent_volume_claim is not None:
            found[volume.persistent_volume_claim.claim_name] = False
    return found


def claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{name}" for name in claims_of(pod)]


def was_made_for(claim: PersistentVolumeClaim, pod: Pod) -> bool:
    """A claim that merely has an ephemeral volume's name must never be taken for it."""
    return claim.controller_ref is not None and claim.controller_ref.uid == pod.uid


PODS_BY_CLAIM = Index(Pod, "volume-claims", claim_keys)
