"""Deletes CertificateSigningRequests that are old or whose certificates have expired."""

from contextlib import suppress
from datetime import datetime, timedelta

from cryptography import x509

from kcm_controllers.identity.expiry import delete_when_expired
from pyinformer import Context, Controller
from pyinformer.api.certificates.v1 import CertificateSigningRequest

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def expiry_of(csr: CertificateSigningRequest) -> datetime | None:
    """Returns when to delete the request, or None to keep it."""
    conditions, issued = csr.status.conditions, csr.status.certificate
    if not conditions:
        created = csr.metadata.creation_timestamp
        return created and created + _DAY
    final = {"Denied", "Failed", *(["Approved"] if issued else [])}
    moments = []
    for condition in conditions:
        if condition.type in final and condition.last_update_time:
            with suppress(OverflowError):
                moments.append(condition.last_update_time + _HOUR)
        if condition.type == "Approved" and issued:
            with suppress(ValueError, x509.InvalidVersion):
                moments.append(x509.load_pem_x509_certificate(issued).not_valid_after_utc)
    return min(moments, default=None)


class CleaningController(Controller[CertificateSigningRequest]):
    def __init__(self) -> None:
        super().__init__(CertificateSigningRequest, name="csrcleaner", workers=1)

    async def reconcile(self, csr: CertificateSigningRequest, ctx: Context) -> None:
        await delete_when_expired(csr, expiry_of, ctx)
