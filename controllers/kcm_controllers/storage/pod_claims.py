"""Finds the PersistentVolumeClaims and in-tree disks in a pod's volumes.

Every version of every pod is read here, and one pod may have 50,000 volumes. They are therefore
decoded from JSON in one pass, which is about ten times quicker than the models and keeps nothing.
"""

import msgspec

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished, is_terminating
from pyinformer import Index
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod, PodSpec


class _Present(msgspec.Struct, gc=False):
    """A volume source of which only the presence matters."""


class _ClaimSource(msgspec.Struct, rename="camel", gc=False):
    claim_name: str = ""


class VolumeSummary(msgspec.Struct, rename="camel", gc=False):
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
    volumes: list[VolumeSummary] | None = None


_decode = msgspec.json.Decoder(_Spec).decode


def volume_summaries(pod: Pod) -> list[VolumeSummary]:
    """Returns a summary of each volume, in order, or nothing if none is a claim or a disk."""
    return _summaries(pod.spec) if has_storage(pod.spec) else []


def _summaries(spec: PodSpec) -> list[VolumeSummary]:
    return _decode(spec.to_json()).volumes or []


@per_version
def has_storage(spec: PodSpec) -> bool:
    return any(
        v.persistent_volume_claim or v.ephemeral or v.is_inline_disk for v in _summaries(spec)
    )


def claims_of(pod: Pod) -> dict[str, bool]:
    """Maps each of the pod's claim names to whether only an ephemeral volume uses it."""
    found: dict[str, bool] = {}
    for volume in volume_summaries(pod):
        if volume.ephemeral is not None:
            found.setdefault(f"{pod.name}-{volume.name}", True)
        elif volume.persistent_volume_claim is not None:
            found[volume.persistent_volume_claim.claim_name] = False
    return found


def needs_volumes(pod: Pod) -> bool:
    """A terminating pod still needs its volumes until its containers have stopped."""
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


def claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{name}" for name in claims_of(pod)]


def is_owned_by(claim: PersistentVolumeClaim, pod: Pod) -> bool:
    """An ephemeral volume may use only a claim that its pod owns, not any claim of that name."""
    return claim.controller_ref is not None and claim.controller_ref.uid == pod.uid


PODS_BY_CLAIM = Index(Pod, "volume-claims", claim_keys)
