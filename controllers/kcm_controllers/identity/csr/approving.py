"""Approves a kubelet's client certificate request if a SubjectAccessReview allows it."""

import asyncio

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.identity.csr.request import (
    KUBELET_CLIENT,
    InvalidRequest,
    Request,
    check_kubelet_client,
    has_condition,
)
from pyinformer import Context, Controller
from pyinformer.api.authorization.v1 import (
    ResourceAttributes,
    SubjectAccessReview,
    SubjectAccessReviewSpec,
)
from pyinformer.api.certificates.v1 import (
    CertificateSigningRequest,
    CertificateSigningRequestCondition,
)
from pyinformer.workqueue import ExponentialRateLimiter

_DESCRIPTIONS = {"selfnodeclient": "self kubelet", "nodeclient": "kubelet"}
_BASE_DELAY, _MAX_DELAY = 0.2, 1000
_LARGE_BYTES = 20_000


def _is_pending_kubelet_client(csr: CertificateSigningRequest) -> bool:
    if csr.spec.signer_name != KUBELET_CLIENT:
        return False
    return not (
        csr.status.certificate or has_condition(csr, "Approved") or has_condition(csr, "Denied")
    )


def approving_subresources(csr: CertificateSigningRequest) -> list[str]:
    """Returns the subresources to check. Permission to create any one of them approves `csr`."""
    if not _is_pending_kubelet_client(csr):
        return []
    try:
        check_kubelet_client(request := Request.of(csr))
    except InvalidRequest:
        return []
    return ["selfnodeclient", "nodeclient"] if request.user == csr.spec.username else ["nodeclient"]


class ApprovingController(Controller[CertificateSigningRequest]):
    def __init__(self) -> None:
        backoff = ExponentialRateLimiter(_BASE_DELAY, _MAX_DELAY)
        super().__init__(CertificateSigningRequest, name="csrapproving", rate_limiter=backoff)
        self._denied_backoff = ExponentialRateLimiter(_BASE_DELAY, _MAX_DELAY)
        # A request's spec never changes, so it is parsed once for each UID.
        self._subresources: dict[str, tuple[str, list[str]]] = {}
        self._parsing = asyncio.Lock()

    async def reconcile(self, csr: CertificateSigningRequest, ctx: Context) -> None:
        if not _is_pending_kubelet_client(csr):
            return
        uid, subresources = self._subresources.get(csr.key, ("", []))
        if uid != csr.uid:
            if len(csr.spec.request) < _LARGE_BYTES:
                subresources = approving_subresources(csr)
            elif self._parsing.locked():
                # Large requests are parsed one at a time, and wait in the queue so as to hold no
                # worker.
                ctx.requeue_after(1)
                return
            else:
                async with self._parsing:
                    subresources = await decide(size_of([csr]), approving_subresources, csr)
            self._subresources[csr.key] = csr.uid, subresources
        for subresource in subresources:
            if await _may_create(csr, subresource, ctx):
                await _approve(csr, subresource, ctx)
                return
        if subresources:  # The request stays pending, because the permission may be granted later.
            ctx.requeue_after(self._denied_backoff.when(csr.key))

    async def deleted(self, key: str, ctx: Context) -> None:
        self._denied_backoff.forget(key)
        self._subresources.pop(key, None)


async def _may_create(csr: CertificateSigningRequest, subresource: str, ctx: Context) -> bool:
    requester, kind = csr.spec, csr.resource_type
    action = ResourceAttributes(
        verb="create", group=kind.group, version="*", resource=kind.plural, subresource=subresource
    )
    spec = SubjectAccessReviewSpec(
        user=requester.username,
        uid=requester.uid,
        groups=requester.groups,
        extra=requester.extra,
        resource_attributes=action,
    )
    return (await ctx.client.create(SubjectAccessReview(spec=spec))).status.allowed


async def _approve(csr: CertificateSigningRequest, subresource: str, ctx: Context) -> None:
    what = _DESCRIPTIONS[subresource]
    approved = CertificateSigningRequestCondition(
        type="Approved",
        status="True",
        reason="AutoApproved",
        message=f"Auto approving {what} client certificate after SubjectAccessReview.",
    )
    status = csr.status.replace(conditions=[*csr.status.conditions, approved])
    await ctx.client.replace(csr.replace(status=status), subresource="approval")
