"""Issues the certificates of approved requests."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.identity.csr.authority import CertificateAuthority
from kcm_controllers.identity.csr.request import RULES, InvalidRequest, Request, has_condition
from pyinformer import Context, Controller
from pyinformer.api.certificates.v1 import (
    CertificateSigningRequest,
    CertificateSigningRequestCondition,
)
from pyinformer.workqueue import ExponentialRateLimiter

_MIN_SECONDS = 600


def lifetime(requested: int | None, maximum: float) -> timedelta:
    """Returns the certificate's lifetime. A request can shorten it, but not extend it."""
    return timedelta(
        seconds=maximum
        if requested is None or requested > maximum
        else max(requested, _MIN_SECONDS)
    )


class SigningController(Controller[CertificateSigningRequest]):
    def __init__(self, authorities: Mapping[str, CertificateAuthority], duration: float) -> None:
        """`authorities` maps signer names to CAs. Requests for other signers are ignored."""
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
        if (
            not has_condition(csr, "Approved")
            or has_condition(csr, "Denied")
            or has_condition(csr, "Failed")
        ):
            return
        try:
            request = await decide(size_of([csr]), Request.of, csr)
            RULES[csr.spec.signer_name](request)
        except InvalidRequest as error:
            failed = CertificateSigningRequestCondition(
                type="Failed",
                status="True",
                reason="SignerValidationFailure",
                message=str(error),
                last_update_time=ctx.now(),
            )
            await ctx.set_status(csr, status.replace(conditions=[*status.conditions, failed]))
        else:
            span = lifetime(csr.spec.expiration_seconds, self._duration)
            certificate = await asyncio.to_thread(authority.issue, request, span, ctx.now())
            await ctx.set_status(csr, status.replace(certificate=certificate))
