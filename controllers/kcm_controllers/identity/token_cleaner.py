"""Deletes bootstrap tokens when they expire."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from kcm_controllers.identity.bootstrap_tokens import concerns_a_token, is_bootstrap_token
from kcm_controllers.identity.expiry import delete_at
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Secret

# Python reads more forms than the API server, for which any other has expired.
_RFC_3339 = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)")
_LONG_AGO = datetime.fromtimestamp(0, UTC)


def expiry_of(secret: Secret) -> datetime | None:
    if not (text := secret.data.get("expiration")):
        return None
    with suppress(ValueError):
        if _RFC_3339.fullmatch(text):
            return datetime.fromisoformat(text.decode())
    return _LONG_AGO


class TokenCleaner(Controller[Secret]):
    def __init__(self) -> None:
        super().__init__(Secret, name="token-cleaner", when=concerns_a_token, workers=1)

    async def reconcile(self, secret: Secret, ctx: Context) -> None:
        if is_bootstrap_token(secret):
            await delete_at(expiry_of(secret), secret, ctx)
