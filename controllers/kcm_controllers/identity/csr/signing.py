"""Issues the certificates of approved requests."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.identity.csr.authority import Authority
from kcm_controllers.identity.csr.request import Refused, Request, has
from kcm_controllers.identity.csr.signers import RULES
from pyinformer import Context, Controller
from pyinformer.api.certificates.v1 import (
    CertificateSigningRequest,
    CertificateSigningRequestCondition,
)
from pyinformer.workqueue import ExponentialRateLimiter

_LEAST_SECONDS = 600


def lifetime(asked: int | None, most: float) -> timedelta:
    """A request can only shorten it."""
    return timedelta(seconds=most if asked is None or asked > most else max(asked, _LEAST_SECONDS))


class SigningController(Controller[CertificateSigningRequest]):
    def __init__(self, authorities: Mapping[str, Authority], duration: float) -> None:
        """`authorities` is by signer name. Requests for any other are left alone."""
        super().__init__(
            CertificateSigningRequest,
            name="csrsigning",
            rate_limiter=ExponentialRateLimiter(0.2, 1000),
        )
        self._authorities = authorities
        self._duration = duration

    async def reconcile(self, csr: CertificateSigningRequest, ctx: Context) -> None:
        authority, status = self._authorities.get(csr.spec.signer_name), csr.status
        if authority is None or status.certificate:
            return
        if not has(csr, "Approved") or has(csr, "Denied") or has(csr, "Failed"):
            return
        try:
            request = await decide(size_of([csr]), Request.of, csr)
            RULES[csr.spec.signer_name](request)
        except Refused as refusal:
            failed = CertificateSigningRequestCondition(
                type="Failed",
                status="True",
                reason="SignerValidationFailure",
                message=str(refusal),
                last_update_time=ctx.now(),
            )
            await ctx.set_status(csr, status.replace(conditions=[*status.conditions, failed]))
        else:
            span = lifetime(csr.spec.expiration_seconds, self._duration)
            certificate = await asyncio.to_thread(authority.issue, request, span, ctx.now())
            await ctx.set_status(csr, status.replace(certificate=certificate))
