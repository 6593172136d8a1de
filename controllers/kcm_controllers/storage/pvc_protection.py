"""Holds up the deletion of a claim that a scheduled pod uses."""

import asyncio
from weakref import WeakValueDictionary

from kcm_controllers.storage.pod_claims import claim_keys, claims_of
from kcm_controllers.storage.protection import ProtectionController, is_going
from pyinformer import Context, Index, Watch
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches, Pacer

Use = tuple[str, str]
"""A claim's key, and for an ephemeral volume the UID of the pod that must own the claim."""

# A pod that only the server knew of may leave no trace in a cache that had to list again.
_LOOK_AGAIN_SECONDS = 30


def _has_let_go(pod: Pod) -> bool:
    return is_going(pod) and pod.metadata.deletion_grace_period_seconds == 0


def _uses_by(pod: Pod) -> list[Use]:
    """A pod that has ended counts too. One with no node never starts on a claim that is going."""
    if not pod.spec.node_name:
        return []
    return [
        (f"{pod.namespace}/{name}", pod.uid if is_ephemeral else "")
        for name, is_ephemeral in claims_of(pod).items()
        # An ephemeral claim may be what its pod's own deletion is waiting for.
        if not (is_ephemeral and _has_let_go(pod))
    ]


def _uses_of(claim: PersistentVolumeClaim) -> list[Use]:
    owner = claim.controller_ref
    return [(claim.key, ""), (claim.key, owner.uid if owner else "")]


def _may_have_let_go(old: Pod | None, new: Pod | None) -> bool:
    return old is not None and (new is None or new.uid != old.uid or _has_let_go(new))


def _waiting_claims(pod: Pod, caches: Caches) -> list[str]:
    claims = caches[PersistentVolumeClaim]
    if not claims.count_by_index(_GOING.name, pod.namespace):
        return []
    return [key for key in claim_keys(pod) if is_going(claims.get(key))]


_PODS_BY_USE = Index(Pod, "claim-uses", _uses_by)
_GOING = Index(PersistentVolumeClaim, "going", lambda c: [c.namespace] if is_going(c) else [])


class ClaimProtectionController(ProtectionController[PersistentVolumeClaim]):
    finalizer = "kubernetes.io/pvc-protection"

    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="pvc-protection-controller",
            watches=[Watch(Pod, _waiting_claims, when=_may_have_let_go)],
            indexes=[_PODS_BY_USE, _GOING],
            workers=10,
        )
        self._listing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # The UIDs, by key, of the claims for which the server's list showed no pod.
        self._unused: dict[str, str] = {}

    async def deleted(self, key: str, ctx: Context) -> None:
        self._unused.pop(key, None)

    async def is_in_use(self, claim: PersistentVolumeClaim, ctx: Context) -> bool:
        if any(ctx.caches[Pod].count_by_index(_PODS_BY_USE.name, use) for use in _uses_of(claim)):
            self._unused.pop(claim.key, None)
            return True
        if not self._is_unused(claim):
            async with self._listing.setdefault(claim.namespace, asyncio.Lock()):
                if not self._is_unused(claim):
                    await self._ask_the_server(claim.namespace, ctx)
        if self._is_unused(claim):
            return False
        ctx.requeue_after(_LOOK_AGAIN_SECONDS)
        return True

    def _is_unused(self, claim: PersistentVolumeClaim) -> bool:
        return self._unused.get(claim.key) == claim.uid

    async def _ask_the_server(self, namespace: str, ctx: Context) -> None:
        """One list of pods decides for every claim whose deletion began before the list did."""
        claims, pacer = ctx.caches[PersistentVolumeClaim], Pacer()
        batch = claims.by_index(_GOING.name, namespace)
        sought = {use async for claim in pacer.each(batch) for use in _uses_of(claim)}
        found: set[Use] = set()
        async for page in ctx.client.pages(Pod, namespace=namespace):
            async for pod in pacer.each(page):
                found |= sought.intersection(_uses_by(pod))
        async for claim in pacer.each(batch):
            if claim.key in claims and found.isdisjoint(_uses_of(claim)):
                self._unused[claim.key] = claim.uid
