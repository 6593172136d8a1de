"""Publishes the CA of the API server as a ClusterTrustBundle, and deletes those of earlier CAs."""

import hashlib
from collections.abc import Awaitable, Callable

from kcm_controllers.common.writes import delete
from kcm_controllers.identity.sync_metrics import SyncMetrics
from pyinformer import Context, Controller
from pyinformer.api.certificates.v1 import ClusterTrustBundle, ClusterTrustBundleSpec
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists

SIGNER = "kubernetes.io/kube-apiserver-serving"
KEY = SIGNER.replace("/", ":")
"""No bundle has this name, so its reconcile only publishes. Each name of ours begins with it."""

_METRICS = SyncMetrics("clustertrustbundle_publisher")


def _is_ours(old: ClusterTrustBundle | None, new: ClusterTrustBundle | None) -> bool:
    return any(each is not None and each.spec.signer_name == SIGNER for each in (old, new))


class TrustBundlePublisher(Controller[ClusterTrustBundle]):
    """Enqueue `KEY` at the start, and whenever `authority` gives another CA."""

    def __init__(
        self, kind: type[ClusterTrustBundle], authority: Callable[[], Awaitable[str]]
    ) -> None:
        super().__init__(kind, name="trust-bundle-publisher", when=_is_ours, workers=1)
        self._authority = authority

    async def reconcile(self, _: ClusterTrustBundle, ctx: Context) -> None:
        await self._sync(ctx)

    async def deleted(self, key: str, ctx: Context) -> None:
        await self._sync(ctx)

    async def _sync(self, ctx: Context) -> None:
        """An old bundle goes only when the new one is there, so pods always have one to trust."""
        pem, bundles = await self._authority(), ctx.caches[self.kind]
        name = f"{KEY}:{hashlib.sha256(pem.encode()).hexdigest()[:24]}"
        spec = ClusterTrustBundleSpec(signer_name=SIGNER, trust_bundle=pem)
        with _METRICS.measured():
            if (found := bundles.get(name)) is None:
                try:
                    await ctx.client.create(self.kind(metadata=ObjectMeta(name=name), spec=spec))
                except AlreadyExists:
                    ctx.requeue_after(1)  # The cache is behind.
                    return
            elif found.spec.trust_bundle != pem:
                await ctx.client.replace(found.replace(spec=found.spec.replace(trust_bundle=pem)))
            for each in bundles.list():
                is_obsolete = each.name != name and each.spec.signer_name == SIGNER
                if is_obsolete and not each.metadata.deletion_timestamp:
                    await delete(ctx.client, each)
