"""How an HTTPS port is secured."""

import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class NamedCertificate(NamedTuple):
    """A certificate for callers that ask for one of `names`, which default to its own."""

    certificate: Path
    key: Path
    names: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class HttpsSettings:
    """Most fields are named as the flags of Kubernetes' own components."""

    name: str
    """The stem of the self-signed certificate's files."""
    restrict: Callable[[ssl.SSLContext], None] = lambda _: None
    """Limits the versions and the suites of each TLS context."""
    bind_address: object = None
    """A caller that asks for no name gets the certificate for this address."""
    permit_port_sharing: bool = False
    cert_dir: Path | None = None
    tls_cert_file: Path | None = None
    tls_private_key_file: Path | None = None
    tls_sni_cert_key: Sequence[NamedCertificate] = ()
    client_ca_file: Path | None = None
    requestheader_client_ca_file: Path | None = None
    requestheader_allowed_names: Sequence[str] = ()
    requestheader_username_headers: Sequence[str] = ()
    requestheader_uid_headers: Sequence[str] = ()
    requestheader_group_headers: Sequence[str] = ()
    requestheader_extra_headers_prefix: Sequence[str] = ()
    authentication_token_webhook_cache_ttl: float = 60
    authorization_always_allow_paths: Sequence[str] = ()
    authorization_webhook_cache_authorized_ttl: float = 60
    authorization_webhook_cache_unauthorized_ttl: float = 10
