"""A kubeconfig's `oidc` auth-provider.

kubernetes_asyncio's is not used: it sends the refresh token without checking the issuer's
certificate, and fails when the issuer's CA is given or there is no client secret.
"""

import logging
import ssl
import threading
import time
from base64 import b64decode, b64encode, urlsafe_b64decode
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import msgspec

from pyinformer.client.auth.kubeconfig import (
    Section,
    Selection,
    read_auth_provider,
    save_auth_provider,
)
from pyinformer.client.errors import ConfigError

log = logging.getLogger("pyinformer.client")

T = TypeVar("T")

_RENEW_SECONDS = 120  # Before expiry; longer than the time between two looks at the token.
_REQUEST_SECONDS = 30
_MAX_REPLY_BYTES = 1024 * 1024


class _Claims(msgspec.Struct):
    exp: float


class _Issuer(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str = ""


def _seconds_left(config: Section) -> float:
    try:
        payload = urlsafe_b64decode(config.get("id-token", "").split(".")[1] + "==")
        return msgspec.json.decode(payload, type=_Claims).exp - time.time()
    except (IndexError, ValueError, msgspec.DecodeError):
        return 0


def _ask(request: Request, tls: ssl.SSLContext, reply: type[T]) -> T:
    try:
        with urlopen(request, timeout=_REQUEST_SECONDS, context=tls) as response:
            return msgspec.json.decode(response.read(_MAX_REPLY_BYTES), type=reply)
    except HTTPError as error:
        error.close()
        raise ValueError(f"the OIDC issuer answered {error.code} at {request.full_url}") from None


def _renewed(config: Section) -> Section:
    for key in "idp-issuer-url", "client-id", "refresh-token":
        if not config.get(key):
            raise ValueError(f"the OIDC id-token has expired, and there is no {key} to renew it")
    tls = ssl.create_default_context(
        cafile=config.get("idp-certificate-authority") or None,
        cadata=b64decode(config.get("idp-certificate-authority-data", "")).decode() or None,
    )
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    well_known = f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
    request = Request(_ask(Request(well_known), tls, _Issuer).token_endpoint)
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    if secret := config.get("client-secret"):
        basic = b64encode(f"{quote_plus(config['client-id'])}:{quote_plus(secret)}".encode())
        request.add_unredirected_header("Authorization", f"Basic {basic.decode()}")
    else:
        form["client_id"] = config["client-id"]
    request.data = urlencode(form).encode()
    tokens = _ask(request, tls, _Tokens)
    refresh_token = tokens.refresh_token or config["refresh-token"]
    return {**config, "id-token": tokens.id_token, "refresh-token": refresh_token}


class OidcProvider:
    """Shares its tokens with kubectl through the file, since a refresh token may work only once."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._config: Section = selection.user["auth-provider"].get("config", {})
        self._in_file = self._config
        self._lock = threading.Lock()

    def token(self) -> tuple[str, float]:
        """The ID token and the seconds for which it is valid.

        Call it in a thread, where no cancellation can come between a renewal and its saving.
        """
        with self._lock:
            in_file = read_auth_provider(self._selection)
            if in_file and in_file != self._in_file:
                self._config = self._in_file = in_file
            if _seconds_left(self._config) < _RENEW_SECONDS:
                self._renew()
            return self._config["id-token"], _seconds_left(self._config)

    def _renew(self) -> None:
        try:
            self._config = _renewed(self._config)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            if _seconds_left(self._config) <= 0:
                raise
            log.warning("cannot renew the OIDC token, keeping the old one: %s", error)
            return
        try:
            save_auth_provider(self._selection, self._config)
        except (OSError, ConfigError) as error:
            log.warning("cannot save the renewed OIDC token: %s", error)
