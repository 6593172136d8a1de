"""Decides which volumes match a claim."""

from collections.abc import Iterable

from pyinformer.api import Quantity, Selector
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from pyinformer.api.storage.v1 import StorageClass

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_IS_DEFAULT = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_ZERO = Quantity(0)


def class_of(obj: PersistentVolume | PersistentVolumeClaim) -> str:
    return obj.metadata.annotations.get(_BETA_CLASS, obj.spec.storage_class_name or "")


def names_a_class(claim: PersistentVolumeClaim) -> bool:
    """An empty class name counts too: it asks for no class, so the claim never gets the default."""
    return _BETA_CLASS in claim.metadata.annotations or claim.spec.storage_class_name is not None


def default_class(classes: Iterable[StorageClass]) -> StorageClass | None:
    """Returns the default class. If there are several, the newest wins, then the first by name."""
    marked = [c for c in classes if "true" in map(c.metadata.annotations.get, _IS_DEFAULT)]
    by_name = sorted(marked, key=lambda each: each.name)
    return max(by_name, key=lambda each: str(each.metadata.creation_timestamp), default=None)


def is_reserved_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """A claimRef without a UID reserves the volume for whichever claim has that name."""
    reference = volume.spec.claim_ref
    if reference is None or (reference.namespace, reference.name) != (claim.namespace, claim.name):
        return False
    return reference.uid in ("", claim.uid)


def _size(volume: PersistentVolume) -> Quantity:
    return volume.spec.capacity.get("storage", _ZERO)


def modes_differ(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (volume.spec.volume_mode or "Filesystem") != (claim.spec.volume_mode or "Filesystem")


def mismatch(
    volume: PersistentVolume, claim: PersistentVolumeClaim, *, any_class: bool = False
) -> str | None:
    """Returns why the two cannot be bound, in the Go binary's words, or None if they can."""
    offered, asked = volume.spec, claim.spec
    if volume.metadata.deletion_timestamp:
        return f'the volume is marked for deletion "{volume.name}"'
    if _size(volume) < asked.resources.requests.get("storage", _ZERO):
        return "requested PV is too small"
    if not any_class and class_of(volume) != class_of(claim):
        return "storageClassName does not match"
    if (offered.volume_attributes_class_name or "") != (asked.volume_attributes_class_name or ""):
        return "volumeAttributesClassName does not match"
    if modes_differ(volume, claim):
        return "incompatible volumeMode"
    if not set(asked.access_modes) <= set(offered.access_modes):
        return "incompatible accessMode"
    return None


def is_free(volume: PersistentVolume) -> bool:
    return volume.spec.claim_ref is None and volume.status.phase == "Available"


def reserved_match(
    claim: PersistentVolumeClaim, volumes: Iterable[PersistentVolume]
) -> PersistentVolume | None:
    """Returns a matching volume that is reserved for the claim, whatever its class and labels.

    A volume whose binding has already begun is preferred.
    """
    fit = [
        v for v in volumes if is_reserved_for(v, claim) and not mismatch(v, claim, any_class=True)
    ]
    return min(
        fit, key=lambda v: (not (v.spec.claim_ref and v.spec.claim_ref.uid), v.name), default=None
    )


def matches(
    claim: PersistentVolumeClaim, volumes: Iterable[PersistentVolume]
) -> list[PersistentVolume]:
    """Returns the free volumes that match, sorted by fewest access modes and then by size."""
    selector = Selector(claim.spec.selector or "")
    fit = [
        volume
        for volume in volumes
        if is_free(volume)
        and not mismatch(volume, claim)
        and selector.matches(volume.metadata.labels)
    ]
    return sorted(fit, key=lambda v: (len(set(v.spec.access_modes)), _size(v), v.name))
