"""Deletes PodCertificateRequests once they are older than any exchange with a signer should be."""

from datetime import datetime, timedelta

from kcm_controllers.identity.expiry import delete_when_expired
from pyinformer import Context, Controller
from pyinformer.api.certificates.v1 import PodCertificateRequest

_LIFETIME = timedelta(minutes=15)


def _expiry_of(request: PodCertificateRequest) -> datetime | None:
    created = request.metadata.creation_timestamp
    return created and created + _LIFETIME


class PodCertificateCleaner(Controller[PodCertificateRequest]):
    def __init__(self, kind: type[PodCertificateRequest]) -> None:
        super().__init__(kind, name="podcertificaterequestcleaner", workers=1)

    async def reconcile(self, request: PodCertificateRequest, ctx: Context) -> None:
        await delete_when_expired(request, _expiry_of, ctx)
