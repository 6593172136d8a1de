"""Knowing a caller by its certificate: a user's own, or that of a front proxy which names one.

The CAs come from files or from the cluster's ConfigMap, and either may change.
"""

import logging
import ssl
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import msgspec
from aiohttp import web
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding

from pyinformer import _pem as pem
from pyinformer._async.followed_files import FollowedFiles
from pyinformer.api.authentication.v1 import UserInfo
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import ConfigError
from pyinformer.runtime.https.settings import HttpsSettings

log = logging.getLogger("pyinformer.https")

CONFIG_MAP = "extension-apiserver-authentication"

Authorities = Sequence[x509.Certificate]

_AUTHENTICATED = "system:authenticated"


@dataclass(frozen=True)
class FrontProxy:
    """Each list is named as its `--requestheader-*` flag, and as its key in the ConfigMap."""

    authorities: Authorities = ()
    allowed_names: Sequence[str] = ()
    username_headers: Sequence[str] = ()
    uid_headers: Sequence[str] = ()
    group_headers: Sequence[str] = ()
    extra_headers_prefix: Sequence[str] = ()

    def user_named_in(self, request: web.Request) -> UserInfo | None:
        def values(headers: Sequence[str]) -> list[str]:
            return [v for name in headers for v in request.headers.getall(name, ()) if v]

        if not (names := values(self.username_headers)):
            return None
        extra: dict[str, list[str]] = {}
        for prefix in map(str.lower, self.extra_headers_prefix):
            for name, value in request.headers.items():
                if name.lower().startswith(prefix):
                    extra.setdefault(unquote(name[len(prefix) :].lower()), []).append(value)
        groups = [*values(self.group_headers), _AUTHENTICATED]
        uid = next(iter(values(self.uid_headers)), "")
        return UserInfo(username=names[0], uid=uid, groups=groups, extra=extra)


_LISTS = "allowed_names", "username_headers", "uid_headers", "group_headers", "extra_headers_prefix"


def _from_cluster(stored: ConfigMap) -> tuple[Authorities, FrontProxy]:
    """Raises ValueError."""

    def authorities(key: str) -> Authorities:
        text = stored.data.get(key)
        return x509.load_pem_x509_certificates(text.encode()) if text else ()

    def words(name: str) -> list[str]:
        text = stored.data.get(f"requestheader-{name.replace('_', '-')}") or "null"
        return msgspec.json.decode(text, type=list[str] | None) or []

    proxy = FrontProxy(authorities("requestheader-client-ca-file"), *map(words, _LISTS))
    return authorities("client-ca-file"), proxy


def _followed(file: Path | None) -> FollowedFiles[Authorities] | None:
    return FollowedFiles([file], partial(_read, file), (ConfigError,)) if file else None


def _read(file: Path) -> Authorities:
    return pem.certificates(pem.read(file), file)


def _verified_chain(tls: ssl.SSLObject, own: bytes) -> list[x509.Certificate]:
    """A resumed session has no chain, and then the caller's own certificate stands for it."""
    if sys.version_info >= (3, 13):
        chain = tls.get_verified_chain()
    else:
        found = tls._sslobj.get_verified_chain() or ()  # type: ignore[attr-defined]
        chain = [ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in found]
    return list(map(x509.load_der_x509_certificate, chain or [own]))


def _is_trusted(chain: Sequence[x509.Certificate], authorities: Authorities) -> bool:
    """TLS has checked the chain, but against all CAs at once, and as they were at the handshake."""
    if chain[0].not_valid_after_utc < datetime.now(UTC):
        return False
    if any(each in authorities for each in chain):
        return True
    for authority in authorities:
        with suppress(ValueError, TypeError, InvalidSignature):
            chain[-1].verify_directly_issued_by(authority)
            return True
    return False


class UntrustedCertificate(Exception):
    """The caller has a certificate, and it is not from the client CA."""


class ClientCertificates:
    """The constructor reads files, so call it in a thread."""

    def __init__(self, settings: HttpsSettings) -> None:
        self._client_file = _followed(settings.client_ca_file)
        self._proxy_file = _followed(settings.requestheader_client_ca_file)
        self._given = FrontProxy((), *(getattr(settings, f"requestheader_{n}") for n in _LISTS))
        self._of_cluster: tuple[Authorities, FrontProxy] = (), FrontProxy()

    @property
    def _client_cas(self) -> Authorities:
        return self._client_file.value if self._client_file else self._of_cluster[0]

    @property
    def _proxy(self) -> FrontProxy:
        if self._proxy_file:
            return replace(self._given, authorities=self._proxy_file.value)
        return self._of_cluster[1]

    def for_handshakes(self) -> bytes:
        """All the CAs, in DER."""
        both = *self._client_cas, *self._proxy.authorities
        return b"".join(each.public_bytes(Encoding.DER) for each in both)

    def note(self, stored: ConfigMap) -> None:
        try:
            self._of_cluster = _from_cluster(stored)
        except (ValueError, x509.InvalidVersion, msgspec.DecodeError) as error:
            log.warning("cannot use the ConfigMap %s, so no CA changes: %s", stored.key, error)

    async def refresh(self) -> None:
        for each in filter(None, [self._client_file, self._proxy_file]):
            await each.refresh()

    def user_of(self, request: web.Request) -> UserInfo | None:
        """Returns None if no certificate names a user. Raises `UntrustedCertificate`."""
        tls: ssl.SSLObject | None = request.get_extra_info("ssl_object")
        if tls is None or not (own := tls.getpeercert(binary_form=True)):
            return None
        try:
            chain = _verified_chain(tls, own)
        except (ValueError, x509.InvalidVersion):
            raise UntrustedCertificate from None
        subject = request.get_extra_info("peercert", {}).get("subject", ())
        parts = [part for group in subject for part in group]
        name = dict(parts).get("commonName")
        proxy = self._proxy
        is_allowed = not proxy.allowed_names or name in proxy.allowed_names
        is_proxy = is_allowed and _is_trusted(chain, proxy.authorities)
        if is_proxy and (user := proxy.user_named_in(request)):
            return user
        if not _is_trusted(chain, self._client_cas):
            raise UntrustedCertificate
        groups = [value for key, value in parts if key == "organizationName"]
        return UserInfo(username=name, groups=[*groups, _AUTHENTICATED]) if name else None
