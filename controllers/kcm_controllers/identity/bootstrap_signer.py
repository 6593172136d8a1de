"""Signs `cluster-info` with each bootstrap token, so that a joining node can trust it."""

import hmac
import re
from collections.abc import Iterable, Mapping

from jwt.utils import base64url_encode

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.identity.bootstrap_tokens import (
    NAMESPACE,
    concerns_a_token,
    expiry_of,
    is_bootstrap_token,
)
from kcm_controllers.identity.expiry import is_ahead
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.runtime import Pacer

_KEY = "kube-public/cluster-info"
_PREFIX = "jws-kubeconfig-"
_SECRET_NAME = re.compile(r"bootstrap-token-([a-z0-9]{6})")


def _signature(content: str, token_id: str, key: bytes) -> str:
    """A detached JWS. kubeadm compares whole strings, so the header must be these very bytes."""
    header = base64url_encode(f'{{"alg":"HS256","kid":"{token_id}"}}'.encode())
    digest = hmac.digest(key, header + b"." + base64url_encode(content.encode()), "sha256")
    return (header + b".." + base64url_encode(digest)).decode()


def signed(data: Mapping[str, str], tokens: Iterable[Secret]) -> dict[str, str]:
    """`data` with a signature by each token that may sign, and no other."""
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
    def __init__(self) -> None:
        super().__init__(
            ConfigMap,
            name="bootstrap-signer",
            when=lambda _, new: new is not None and new.key == _KEY,
            watches=[Watch(Secret, lambda *_: [_KEY], when=concerns_a_token)],
            workers=1,
        )

    async def reconcile(self, info: ConfigMap, ctx: Context) -> None:
        if "kubeconfig" not in info.data:
            return
        tokens = [
            secret
            async for secret in Pacer().each(ctx.caches[Secret].list(namespace=NAMESPACE))
            if is_bootstrap_token(secret) and (not (end := expiry_of(secret)) or is_ahead(end, ctx))
        ]
        size = len(tokens) * (1 + len(info.data["kubeconfig"]) // 2000)
        if (data := await decide(size, signed, info.data, tokens)) != info.data:
            await ctx.client.replace(info.replace(data=data))
