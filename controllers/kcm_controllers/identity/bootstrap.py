"""The two controllers of bootstrap tokens: the `cluster-info` signer and the token cleaner."""

import hmac
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from jwt.utils import base64url_encode

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.identity.expiry import delete_when_expired, requeue_if_future
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.runtime import Pacer

NAMESPACE = "kube-system"
# Python parses more formats than the API server, which treats any other format as expired.
_RFC_3339 = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)")
_LONG_AGO = datetime.fromtimestamp(0, UTC)

_KEY = "kube-public/cluster-info"
_PREFIX = "jws-kubeconfig-"
_SECRET_NAME = re.compile(r"bootstrap-token-([a-z0-9]{6})")


def is_bootstrap_token(secret: Secret | None) -> bool:
    if secret is None or secret.namespace != NAMESPACE:
        return False
    return secret.type == "bootstrap.kubernetes.io/token"


def expiry_of(secret: Secret) -> datetime | None:
    """Returns when the token expires, or None for never. An invalid time counts as expired."""
    if not (text := secret.data.get("expiration")):
        return None
    with suppress(ValueError):
        if _RFC_3339.fullmatch(text):
            return datetime.fromisoformat(text.decode())
    return _LONG_AGO


def is_token_event(old: Secret | None, new: Secret | None) -> bool:
    return is_bootstrap_token(old) or is_bootstrap_token(new)


def _signature(content: str, token_id: str, key: bytes) -> str:
    """Returns a detached JWS. kubeadm compares it as a string, so the header's bytes are fixed."""
    header = base64url_encode(f'{{"alg":"HS256","kid":"{token_id}"}}'.encode())
    digest = hmac.digest(key, header + b"." + base64url_encode(content.encode()), "sha256")
    return (header + b".." + base64url_encode(digest)).decode()


def signed(data: Mapping[str, str], tokens: Iterable[Secret]) -> dict[str, str]:
    """Returns `data` with one signature for each token that may sign, and no other signatures."""
    result = {name: value for name, value in data.items() if not name.startswith(_PREFIX)}
    for secret in tokens:
        named, token = _SECRET_NAME.fullmatch(secret.name), secret.data
        if (
            named
            and token.get("token-id") == named[1].encode()
            and token.get("usage-bootstrap-signing") == b"true"
            and (key := token.get("token-secret"))
        ):
            result[_PREFIX + named[1]] = _signature(data["kubeconfig"], named[1], key)
    return result


class BootstrapSigner(Controller[ConfigMap]):
    """Signs `cluster-info` with each bootstrap token, so that a joining node can trust it."""

    def __init__(self) -> None:
        super().__init__(
            ConfigMap,
            name="bootstrap-signer",
            when=lambda _, new: new is not None and new.key == _KEY,
            watches=[Watch(Secret, lambda *_: [_KEY], when=is_token_event)],
            workers=1,
        )

    async def reconcile(self, info: ConfigMap, ctx: Context) -> None:
        if "kubeconfig" not in info.data:
            return
        tokens = [
            secret
            async for secret in Pacer().each(ctx.caches[Secret].list(namespace=NAMESPACE))
            if is_bootstrap_token(secret)
            and (not (end := expiry_of(secret)) or requeue_if_future(end, ctx))
        ]
        size = len(tokens) * (1 + len(info.data["kubeconfig"]) // 2000)
        if (data := await decide(size, signed, info.data, tokens)) != info.data:
            await ctx.client.replace(info.replace(data=data))


class TokenCleaner(Controller[Secret]):
    """Deletes bootstrap tokens when they expire."""

    def __init__(self) -> None:
        super().__init__(Secret, name="token-cleaner", when=is_token_event, workers=1)

    async def reconcile(self, secret: Secret, ctx: Context) -> None:
        if is_bootstrap_token(secret):
            await delete_when_expired(secret, expiry_of, ctx)
