"""Indexes that lead from claims to volumes and back."""

from kcm_controllers.storage.binder.binding import is_bound
from kcm_controllers.storage.binder.matching import class_of, is_free
from pyinformer import Index
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from pyinformer.runtime import Caches


def claim_key(volume: PersistentVolume) -> list[str]:
    meant = volume.spec.claim_ref
    return [f"{meant.namespace}/{meant.name}"] if meant else []


VOLUMES_BY_CLAIM = Index(PersistentVolume, "claim", claim_key)
FREE_BY_CLASS = Index(PersistentVolume, "free", lambda v: [class_of(v)] if is_free(v) else [])
CLAIMS_BY_VOLUME = Index(PersistentVolumeClaim, "volume", lambda c: [c.spec.volume_name])
WAITING_BY_CLASS = Index(
    PersistentVolumeClaim, "waiting", lambda c: [] if is_bound(c) else [class_of(c)]
)


def volumes_meant_for(claim: PersistentVolumeClaim, caches: Caches) -> list[PersistentVolume]:
    return caches[PersistentVolume].by_index(VOLUMES_BY_CLAIM.name, claim.key)


def keys_waiting_in(storage_class: str, caches: Caches) -> list[str]:
    found = caches[PersistentVolumeClaim].by_index(WAITING_BY_CLASS.name, storage_class)
    return [claim.key for claim in found]


def keys_concerned_by(volume: PersistentVolume, caches: Caches) -> list[str]:
    naming = caches[PersistentVolumeClaim].by_index(CLAIMS_BY_VOLUME.name, volume.name)
    return [*claim_key(volume), *(claim.key for claim in naming)]
