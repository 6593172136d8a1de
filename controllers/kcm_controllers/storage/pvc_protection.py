"""Delays the deletion of a PersistentVolumeClaim while a scheduled pod uses it."""

import asyncio
from weakref import WeakValueDictionary

from kcm_controllers.common.live import deletion_of
from kcm_controllers.storage.pod_claims import claim_keys, claims_of
from kcm_controllers.storage.protection import ProtectionController, is_being_deleted
from pyinformer import Context, Index, Watch
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches, Pacer

Use = tuple[str, str]
"""A claim's key, and the UID of the pod that must own it if the volume is ephemeral, or else ""."""

# After a relist, the cache may never report the deletion of a pod that only a live list showed.
_RECHECK_SECONDS = 30


def _is_shut_down(pod: Pod) -> bool:
    return is_being_deleted(pod) and pod.metadata.deletion_grace_period_seconds == 0


def _uses_by(pod: Pod) -> list[Use]:
    """A finished pod still uses its claims.

    An unscheduled one cannot start on a terminating claim.
    """
    if not pod.spec.node_name:
        return []
    return [
        (f"{pod.namespace}/{name}", pod.uid if is_ephemeral else "")
        for name, is_ephemeral in claims_of(pod).items()
        # The pod's own deletion may be waiting for its ephemeral claim to go.
        if not (is_ephemeral and _is_shut_down(pod))
    ]


def _uses_of(claim: PersistentVolumeClaim) -> list[Use]:
    owner = claim.controller_ref
    return [(claim.key, ""), (claim.key, owner.uid if owner else "")]


def _may_have_released(old: Pod | None, new: Pod | None) -> bool:
    return old is not None and (new is None or new.uid != old.uid or _is_shut_down(new))


def _waiting_claims(pod: Pod, caches: Caches) -> list[str]:
    claims = caches[PersistentVolumeClaim]
    if not claims.count_by_index(_TERMINATING.name, pod.namespace):
        return []
    return [key for key in claim_keys(pod) if is_being_deleted(claims.get(key))]


_PODS_BY_USE = Index(Pod, "claim-uses", _uses_by)
_TERMINATING = Index(
    PersistentVolumeClaim, "going", lambda c: [c.namespace] if is_being_deleted(c) else []
)


class ClaimProtectionController(ProtectionController[PersistentVolumeClaim]):
    finalizer = "kubernetes.io/pvc-protection"

    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="pvc-protection-controller",
            watches=[Watch(Pod, _waiting_claims, when=_may_have_released)],
            indexes=[_PODS_BY_USE, _TERMINATING],
            workers=10,
        )
        self._listing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # This holds the deletion of each claim that a live list of pods showed to be unused.
        self._unused: dict[str, object] = {}

    async def deleted(self, key: str, ctx: Context) -> None:
        self._unused.pop(key, None)

    async def is_in_use(self, claim: PersistentVolumeClaim, ctx: Context) -> bool:
        if any(ctx.caches[Pod].count_by_index(_PODS_BY_USE.name, use) for use in _uses_of(claim)):
            self._unused.pop(claim.key, None)
            return True
        if not self._is_unused(claim):
            async with self._listing.setdefault(claim.namespace, asyncio.Lock()):
                if not self._is_unused(claim):
                    await self._find_unused_claims(claim.namespace, ctx)
        if self._is_unused(claim):
            return False
        ctx.requeue_after(_RECHECK_SECONDS)
        return True

    def _is_unused(self, claim: PersistentVolumeClaim) -> bool:
        return self._unused.get(claim.key) == deletion_of(claim)

    async def _find_unused_claims(self, namespace: str, ctx: Context) -> None:
        """Lists the pods once for all the claims whose deletion began before the list."""
        claims, pacer = ctx.caches[PersistentVolumeClaim], Pacer()
        batch = claims.by_index(_TERMINATING.name, namespace)
        sought = {use async for claim in pacer.each(batch) for use in _uses_of(claim)}
        found: set[Use] = set()
        async for page in ctx.client.pages(Pod, namespace=namespace):
            async for pod in pacer.each(page):
                found |= sought.intersection(_uses_by(pod))
        async for claim in pacer.each(batch):
            if claim.key in claims and found.isdisjoint(_uses_of(claim)):
                self._unused[claim.key] = deletion_of(claim)
