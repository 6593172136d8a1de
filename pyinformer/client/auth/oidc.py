"""Renewing the ID token of a kubeconfig's `oidc` auth-provider."""

import logging
import ssl
import threading
import time
from base64 import b64decode, b64encode, urlsafe_b64decode
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import BaseHandler, HTTPSHandler, ProxyHandler, Request, build_opener

import msgspec
from yarl import URL

from pyinformer.client.auth.kubeconfig import read_auth_provider, update_auth_provider
from pyinformer.client.errors import ConfigError
from pyinformer.client.proxy_environment import proxy_from_environment

log = logging.getLogger("pyinformer.client")

T = TypeVar("T")
Config = dict[str, str]

# A token is renewed this long before it expires, which is longer than the time between two checks.
_RENEW_SECONDS = 120
_REQUEST_SECONDS = 30
_MAX_REPLY_BYTES = 1024 * 1024


class _Claims(msgspec.Struct):
    exp: float


class _Issuer(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str = ""


def _seconds_left(config: Config) -> float:
    try:
        payload = urlsafe_b64decode(config.get("id-token", "").split(".")[1] + "==")
        return msgspec.json.decode(payload, type=_Claims).exp - time.time()
    except (IndexError, ValueError, msgspec.DecodeError):
        return 0


class _EnvironmentProxy(BaseHandler):
    """Chooses the proxy by Go's rules, in place of urllib's."""

    def default_open(self, request: Request) -> None:
        if proxy := proxy_from_environment(URL(request.full_url)):
            url = URL(proxy)
            if url.user:
                basic = b64encode(f"{url.user}:{url.password or ''}".encode()).decode()
                request.add_unredirected_header("Proxy-Authorization", f"Basic {basic}")
            request.set_proxy(url.host_port_subcomponent or "", url.scheme)


def _fetch(request: Request, tls: ssl.SSLContext, reply: type[T]) -> T:
    opener = build_opener(ProxyHandler({}), _EnvironmentProxy(), HTTPSHandler(context=tls))
    try:
        with opener.open(request, timeout=_REQUEST_SECONDS) as response:
            return msgspec.json.decode(response.read(_MAX_REPLY_BYTES), type=reply)
    except HTTPError as error:
        error.close()
        raise ValueError(f"the OIDC issuer answered {error.code} at {request.full_url}") from None
    except (HTTPException, msgspec.DecodeError) as error:
        raise ValueError(f"bad answer from the OIDC issuer {request.full_url}: {error}") from None


def _new_tokens(config: Config) -> Config:
    for key in "idp-issuer-url", "client-id", "refresh-token":
        if not config.get(key):
            raise ValueError(f"the OIDC id-token has expired, and there is no {key} to renew it")
    tls = ssl.create_default_context(
        cafile=config.get("idp-certificate-authority") or None,
        cadata=b64decode(config.get("idp-certificate-authority-data", "")).decode() or None,
    )
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    well_known = f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
    request = Request(_fetch(Request(well_known), tls, _Issuer).token_endpoint)
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    if secret := config.get("client-secret"):
        basic = b64encode(f"{quote_plus(config['client-id'])}:{quote_plus(secret)}".encode())
        request.add_unredirected_header("Authorization", f"Basic {basic.decode()}")
    else:
        form["client_id"] = config["client-id"]
    request.data = urlencode(form).encode()
    tokens = _fetch(request, tls, _Tokens)
    refresh_token = tokens.refresh_token or config["refresh-token"]
    return {"id-token": tokens.id_token, "refresh-token": refresh_token}


class OidcProvider:
    """Provides the ID token of an `oidc` auth-provider.

    It shares its tokens with kubectl through the kubeconfig, since a refresh token may work only
    once.
    """

    def __init__(self, config: Config, kubeconfig: Path, user_name: str) -> None:
        self._kubeconfig = kubeconfig
        self._user_name = user_name
        self._config = self._in_file = config
        self._lock = threading.Lock()

    def token(self) -> tuple[str, float]:
        """The ID token and the seconds for which it is valid.

        Call it in a thread, where no cancellation can come between a renewal and its saving.
        """
        with self._lock:
            in_file = read_auth_provider(self._kubeconfig, self._user_name)
            if in_file and in_file != self._in_file:
                self._config = self._in_file = in_file
            if _seconds_left(self._config) < _RENEW_SECONDS:
                self._renew()
            return self._config["id-token"], _seconds_left(self._config)

    def _renew(self) -> None:
        try:
            tokens = _new_tokens(self._config)
        except (OSError, ValueError) as error:
            if _seconds_left(self._config) <= 0:
                raise
            log.warning("cannot renew the OIDC token, keeping the old one: %s", error)
            return
        self._config = self._config | tokens
        try:
            update_auth_provider(self._kubeconfig, self._user_name, tokens)
        except (OSError, ConfigError) as error:
            log.warning("cannot save the renewed OIDC token: %s", error)
