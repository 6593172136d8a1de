"""Deletes bootstrap tokens when they expire."""

from kcm_controllers.identity.bootstrap_tokens import (
    concerns_a_token,
    expiry_of,
    is_bootstrap_token,
)
from kcm_controllers.identity.expiry import delete_at
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Secret


class TokenCleaner(Controller[Secret]):
    def __init__(self) -> None:
        super().__init__(Secret, name="token-cleaner", when=concerns_a_token, workers=1)

    async def reconcile(self, secret: Secret, ctx: Context) -> None:
        if is_bootstrap_token(secret):
            await delete_at(expiry_of(secret), secret, ctx)
