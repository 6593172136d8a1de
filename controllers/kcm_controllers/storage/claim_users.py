"""Finding out whether a pod uses a volume claim. Only the server can say that none does."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

from pyinformer import Context, Index
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches, Pacer

Use = tuple[str, str]
"""A claim's key, and the UID of the pod that must own it if the volume is ephemeral, or else ""."""

# After a relist, the cache may never report the deletion of a pod that only a live list showed.
_RECHECK_SECONDS = 30


def use_of(pod: Pod, claim_name: str, is_ephemeral: bool) -> Use:
    return f"{pod.namespace}/{claim_name}", pod.uid if is_ephemeral else ""


def _uses_of(claim: PersistentVolumeClaim) -> list[Use]:
    owner = claim.controller_ref
    return [(claim.key, ""), (claim.key, owner.uid if owner else "")]


class ClaimUsers:
    """Asks the cache, and if that shows no user lists the namespace's pods.

    `uses` indexes pods by `Use`. `candidates` indexes by namespace the claims that may be asked
    about, which all share one list. What a list shows holds while a claim keeps its `stamp`.
    """

    def __init__(
        self,
        uses: Index[Pod],
        candidates: Index[PersistentVolumeClaim],
        stamp: Callable[[PersistentVolumeClaim], object],
    ) -> None:
        self._uses = uses
        self._candidates = candidates
        self._stamp = stamp
        self._listing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unused: dict[str, object] = {}

    def forget(self, key: str) -> None:
        self._unused.pop(key, None)

    def has_cached_user(self, claim: PersistentVolumeClaim, caches: Caches) -> bool:
        return any(caches[Pod].count_by_index(self._uses.name, use) for use in _uses_of(claim))

    async def is_in_use(self, claim: PersistentVolumeClaim, ctx: Context) -> bool:
        if self.has_cached_user(claim, ctx.caches):
            self.forget(claim.key)
            return True
        if not self._is_unused(claim):
            async with self._listing.setdefault(claim.namespace, asyncio.Lock()):
                if not self._is_unused(claim):
                    await self._find_unused_claims(claim, ctx)
        if self._is_unused(claim):
            return False
        ctx.requeue_after(_RECHECK_SECONDS)
        return True

    def _is_unused(self, claim: PersistentVolumeClaim) -> bool:
        return self._unused.get(claim.key) == self._stamp(claim)

    async def _find_unused_claims(self, asked: PersistentVolumeClaim, ctx: Context) -> None:
        """Lists the pods once for all the claims that were candidates before the list."""
        claims, pacer = ctx.caches[PersistentVolumeClaim], Pacer()
        batch = [*claims.by_index(self._candidates.name, asked.namespace), asked]
        sought = {use async for claim in pacer.each(batch) for use in _uses_of(claim)}
        found: set[Use] = set()
        async for page in ctx.client.pages(Pod, namespace=asked.namespace):
            async for pod in pacer.each(page):
                found |= sought.intersection(self._uses.values(pod))
        async for claim in pacer.each(batch):
            if claim.key in claims and found.isdisjoint(_uses_of(claim)):
                self._unused[claim.key] = self._stamp(claim)
