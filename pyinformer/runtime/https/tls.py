"""The TLS of a port: its certificates, and the CAs that it asks callers for."""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pyinformer import _pem as pem
from pyinformer._async.followed_files import FollowedFiles
from pyinformer._async.own_threads import in_own_thread
from pyinformer.client import ConfigError
from pyinformer.runtime.https.client_certificates import ClientCertificates
from pyinformer.runtime.https.settings import HttpsSettings, NamedCertificate

_POLL_SECONDS = 1


def _self_signed(directory: Path, stem: str) -> tuple[Path, Path]:
    """The certificate and key in `directory`, which are made if there are none."""
    files = directory / f"{stem}.crt", directory / f"{stem}.key"
    if any(file.exists() for file in files):
        return files
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    text, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    directory.mkdir(parents=True, exist_ok=True)
    files[1].touch(mode=0o600)
    files[1].write_bytes(key.private_bytes(text, form, serialization.NoEncryption()))
    files[0].write_bytes(certificate.public_bytes(text))
    return files


def _names_in(certificate: x509.Certificate) -> list[str]:
    names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    found = [str(each.value) for each in names]
    with suppress(x509.ExtensionNotFound, ValueError):
        others = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        found += others.value.get_values_for_type(x509.DNSName)
    return found


def _default_certificate(settings: HttpsSettings, scratch: Path | None) -> NamedCertificate:
    if settings.tls_cert_file and settings.tls_private_key_file:
        return NamedCertificate(settings.tls_cert_file, settings.tls_private_key_file)
    directory = settings.cert_dir or scratch
    assert directory is not None
    try:
        return NamedCertificate(*_self_signed(directory, settings.name))
    except OSError as error:
        raise ConfigError(f"cannot keep a self-signed certificate: {error}") from None


class _Loaded(NamedTuple):
    context: ssl.SSLContext
    names: Sequence[str]


class PortTls:
    """`context` presents the last good certificates, and trusts the callers' CAs of the moment.

    The system's CAs verify no caller. The constructor reads and writes files, so call it in a
    thread. `scratch` is a directory for a self-signed certificate that is not to be kept.
    """

    def __init__(
        self, settings: HttpsSettings, callers: ClientCertificates, scratch: Path | None
    ) -> None:
        self._settings = settings
        self._callers = callers
        self._authorities = callers.for_handshakes()
        given = [_default_certificate(settings, scratch), *settings.tls_sni_cert_key]
        self._pairs = {
            each: FollowedFiles(each[:2], partial(self._load, each), (ConfigError,))
            for each in given
        }
        self._default = self._pairs[given[0]]
        self._by_name = sorted(given[1:], key=lambda each: not each.names)
        self.context = self._default.value.context
        self.context.sni_callback = self._choose

    def _load(self, pair: NamedCertificate) -> _Loaded:
        certificate, key, names = pair
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._settings.restrict(context)
        # A resumed session would not show which CA its caller's certificate leads to.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        # Both files are checked first, since OpenSSL's errors do not say which one is at fault.
        own, *_ = pem.certificates(pem.read(certificate), certificate)
        pem.private_key(pem.read(key), key)
        try:
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            reason = (getattr(error, "reason", None) or "unusable").lower().replace("_", " ")
            raise ConfigError(f"cannot serve with {certificate} and {key}: {reason}") from None
        self._trust(context)
        return _Loaded(context, [each.lower() for each in names or _names_in(own)])

    def _trust(self, context: ssl.SSLContext) -> None:
        if self._authorities:
            context.load_verify_locations(cadata=self._authorities)
            context.verify_mode = ssl.CERT_OPTIONAL

    def _choose(self, tls: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        """An exact name wins over a wildcard, and a name in the flag over a certificate's own."""
        name = (name or str(self._settings.bind_address)).lower()
        candidates = [self._pairs[each].value for each in self._by_name]
        patterns = name, f"*.{name.partition('.')[2]}"
        matches = (each for pattern in patterns for each in candidates if pattern in each.names)
        tls.context = next(matches, self._default.value).context

    def _change_authorities(self, authorities: bytes) -> None:
        self._authorities = authorities
        for pair, followed in self._pairs.items():
            try:
                followed.value = self._load(pair)
            except ConfigError:  # Its files are being replaced, so its context only gains CAs.
                self._trust(followed.value.context)
        # Whether a caller is asked for a certificate is settled before `_choose` is called.
        self.context.verify_mode = ssl.CERT_OPTIONAL if authorities else ssl.CERT_NONE

    async def follow(self) -> NoReturn:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for each in self._pairs.values():
                await each.refresh()
            await self._callers.refresh()
            if (authorities := self._callers.for_handshakes()) != self._authorities:
                await in_own_thread(self._change_authorities, authorities)
