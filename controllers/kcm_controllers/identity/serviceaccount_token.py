"""Fills in the token Secrets that users create, and deletes those whose account is gone."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import delete_if, get_named
from kcm_controllers.common.writes import unless_gone
from kcm_controllers.identity.token_secrets import (
    ACCOUNT_NAME,
    ACCOUNT_UID,
    TokenSigner,
    account_key,
    belongs_to,
    is_token,
    listed_secrets,
)
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api.core.v1 import Secret, ServiceAccount
from pyinformer.runtime import Caches

_BY_ACCOUNT = "token-account"


def _tokens_of(account: ServiceAccount, caches: Caches) -> list[str]:
    return [secret.key for secret in caches[Secret].by_index(_BY_ACCOUNT, account.key)]


def _is_gone(old: ServiceAccount | None, new: ServiceAccount | None) -> bool:
    return old is not None and (new is None or new.uid != old.uid)


async def _live_account(secret: Secret, ctx: Context) -> ServiceAccount | None:
    name = secret.metadata.annotations.get(ACCOUNT_NAME, "")
    # The client raises ValueError for a name that no object can have.
    with suppress(ValueError):
        account = await get_named(ctx.client, ServiceAccount, name, secret.namespace)
        return account if account and belongs_to(secret, account) else None
    return None


def _named_account(secret: Secret) -> list[str | None]:
    return [secret.metadata.annotations.get(key) for key in (ACCOUNT_NAME, ACCOUNT_UID)]


class TokenController(Controller[Secret]):
    def __init__(
        self, signer: Callable[[], Awaitable[TokenSigner]], ca_bundle: Callable[[], Awaitable[str]]
    ) -> None:
        super().__init__(
            Secret,
            name="tokens-controller",
            when=lambda *states: any(secret and is_token(secret) for secret in states),
            watches=[Watch(ServiceAccount, _tokens_of, when=_is_gone)],
            indexes=[Index(Secret, _BY_ACCOUNT, lambda s: [account_key(s)] if is_token(s) else [])],
        )
        self._signer = signer
        self._ca_bundle = ca_bundle
        # The last version of each token Secret tells which account to update after its deletion.
        self._seen: dict[str, Secret] = {}

    async def reconcile(self, secret: Secret, ctx: Context) -> None:
        if not is_token(secret):
            return
        self._seen[secret.key] = secret
        ca = {"ca.crt": bundle.encode()} if (bundle := await self._ca_bundle()) else {}
        account = ctx.caches[ServiceAccount].get(account_key(secret))
        # A Secret may have 100,000 keys.
        size = size_of([secret])
        is_complete = await decide(size, _is_complete, secret, ca)
        if account and belongs_to(secret, account) and is_complete:
            return
        # The cache may be stale, so the account is read from the server before signing or deleting.
        account = await _live_account(secret, ctx)
        if account is None:
            gone = _named_account(secret)
            await delete_if(ctx.client, secret, lambda live: _named_account(live) == gone)
        elif not is_complete:
            completed = await decide(size, _completed, secret, account, await self._signer(), ca)
            with unless_gone(secret):
                await ctx.client.replace(completed)

    async def deleted(self, key: str, ctx: Context) -> None:
        secret = self._seen.get(key)
        account = await _live_account(secret, ctx) if secret else None
        if secret and account and secret.name in (names := listed_secrets(account)):
            await ctx.client.replace(await decide(len(names), _without, secret.name, account))
        self._seen.pop(key, None)


def _is_complete(secret: Secret, ca: dict[str, bytes]) -> bool:
    data = secret.data
    return bool(data.get("token") and data.get("namespace")) and ca.items() <= data.items()


def _completed(
    secret: Secret, account: ServiceAccount, signer: TokenSigner, ca: dict[str, bytes]
) -> Secret:
    data = {
        **secret.data,
        **ca,
        "namespace": secret.data.get("namespace") or secret.namespace.encode(),
        "token": secret.data.get("token") or signer.sign(account, secret),
    }
    return secret.replace(data=data).merge(
        {"metadata": {"annotations": {ACCOUNT_UID: account.uid}}}
    )


def _without(secret: str, account: ServiceAccount) -> ServiceAccount:
    return account.replace(secrets=[each for each in account.secrets if each.name != secret])
