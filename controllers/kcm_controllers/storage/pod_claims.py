"""Which PersistentVolumeClaims a pod names."""

from pyinformer import Index
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod, Volume


def claim_name(pod: Pod, volume: Volume) -> str | None:
    if volume.ephemeral is not None:
        return f"{pod.name}-{volume.name}"
    source = volume.persistent_volume_claim
    return None if source is None else source.claim_name


def claim_keys(pod: Pod) -> list[str]:
    names = (claim_name(pod, volume) for volume in pod.spec.volumes)
    return [f"{pod.namespace}/{name}" for name in names if name]


def was_made_for(claim: PersistentVolumeClaim, pod: Pod) -> bool:
    """A claim that merely has an ephemeral volume's name must never be taken for it."""
    return claim.controller_ref is not None and claim.controller_ref.uid == pod.uid


PODS_BY_CLAIM = Index(Pod, "volume-claims", claim_keys)
