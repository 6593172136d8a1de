"""Approves kubelets' client certificates, for requesters whom RBAC allows one."""

import asyncio

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.identity.csr.request import Refused, Request, has
from kcm_controllers.identity.csr.signers import KUBELET_CLIENT, check_kubelet_client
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

_WHAT = {"selfnodeclient": "self kubelet", "nodeclient": "kubelet"}
_FIRST_WAIT, _LONGEST_WAIT = 0.2, 1000
_LARGE_BYTES = 20_000


def _is_ours_to_decide(csr: CertificateSigningRequest) -> bool:
    if csr.spec.signer_name != KUBELET_CLIENT:
        return False
    return not (csr.status.certificate or has(csr, "Approved") or has(csr, "Denied"))


def grounds(csr: CertificateSigningRequest) -> list[str]:
    """The subresources of which any one, if the requester may create it, gets `csr` approved."""
    if not _is_ours_to_decide(csr):
        return []
    try:
        check_kubelet_client(request := Request.of(csr))
    except Refused:
        return []
    return ["selfnodeclient", "nodeclient"] if request.user == csr.spec.username else ["nodeclient"]


class ApprovingController(Controller[CertificateSigningRequest]):
    def __init__(self) -> None:
        backoff = ExponentialRateLimiter(_FIRST_WAIT, _LONGEST_WAIT)
        super().__init__(CertificateSigningRequest, name="csrapproving", rate_limiter=backoff)
        self._refusals = ExponentialRateLimiter(_FIRST_WAIT, _LONGEST_WAIT)
        # A request's spec never changes, so it is parsed once for each UID.
        self._grounds: dict[str, tuple[str, list[str]]] = {}
        self._parsing = asyncio.Lock()

    async def reconcile(self, csr: CertificateSigningRequest, ctx: Context) -> None:
        if not _is_ours_to_decide(csr):
            return
        uid, subresources = self._grounds.get(csr.key, ("", []))
        if uid != csr.uid:
            if len(csr.spec.request) < _LARGE_BYTES:
                subresources = grounds(csr)
            elif self._parsing.locked():
                # Large requests wait in the queue, so that they leave the workers to the others.
                ctx.requeue_after(1)
                return
            else:
                async with self._parsing:
                    subresources = await decide(size_of([csr]), grounds, csr)
            self._grounds[csr.key] = csr.uid, subresources
        for subresource in subresources:
            if await _may_create(csr, subresource, ctx):
                await _approve(csr, subresource, ctx)
                return
        if subresources:  # It stays pending, since the permission may yet be granted.
            ctx.requeue_after(self._refusals.when(csr.key))

    async def deleted(self, key: str, ctx: Context) -> None:
        self._refusals.forget(key)
        self._grounds.pop(key, None)


async def _may_create(csr: CertificateSigningRequest, subresource: str, ctx: Context) -> bool:
    asked, kind = csr.spec, csr.resource_type
    action = ResourceAttributes(
        verb="create", group=kind.group, version="*", resource=kind.plural, subresource=subresource
    )
    spec = SubjectAccessReviewSpec(
        user=asked.username,
        uid=asked.uid,
        groups=asked.groups,
        extra=asked.extra,
        resource_attributes=action,
    )
    return (await ctx.client.create(SubjectAccessReview(spec=spec))).status.allowed


async def _approve(csr: CertificateSigningRequest, subresource: str, ctx: Context) -> None:
    what = _WHAT[subresource]
    approved = CertificateSigningRequestCondition(
        type="Approved",
        status="True",
        reason="AutoApproved",
        message=f"Auto approving {what} client certificate after SubjectAccessReview.",
    )
    status = csr.status.replace(conditions=[*csr.status.conditions, approved])
    await ctx.client.replace(csr.replace(status=status), subresource="approval")
