"""Issues certificates from a CA whose files may be replaced while kcm runs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from kcm_controllers.identity.csr.request import Request
from pyinformer import _pem as pem
from pyinformer.client import ConfigError

log = logging.getLogger("pyinformer.controller.certificate-controller")

_BACKDATE, _SHORT_LIFETIME = timedelta(minutes=5), timedelta(hours=8)
_KEY_USAGES = {
    "digital_signature": {"signing", "digital signature"},
    "content_commitment": {"content commitment"},
    "key_encipherment": {"key encipherment"},
    "data_encipherment": {"data encipherment"},
    "key_agreement": {"key agreement"},
    "key_cert_sign": {"cert sign"},
    "crl_sign": {"crl sign"},
    "encipher_only": {"encipher only"},
    "decipher_only": {"decipher only"},
}
_EXTENDED_KEY_USAGES = {
    "any": "2.5.29.37.0",
    "server auth": "1.3.6.1.5.5.7.3.1",
    "client auth": "1.3.6.1.5.5.7.3.2",
    "code signing": "1.3.6.1.5.5.7.3.3",
    "email protection": "1.3.6.1.5.5.7.3.4",
    "s/mime": "1.3.6.1.5.5.7.3.4",
    "ipsec end system": "1.3.6.1.5.5.7.3.5",
    "ipsec tunnel": "1.3.6.1.5.5.7.3.6",
    "ipsec user": "1.3.6.1.5.5.7.3.7",
    "timestamping": "1.3.6.1.5.5.7.3.8",
    "ocsp signing": "1.3.6.1.5.5.7.3.9",
    "microsoft sgc": "1.3.6.1.4.1.311.10.3.3",
    "netscape sgc": "2.16.840.1.113730.4.1",
}


@dataclass(frozen=True)
class _KeyPair:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

    @classmethod
    def parse(cls, files: tuple[Path, Path], contents: list[bytes]) -> Self:
        certificate, *more = pem.certificates(contents[0], files[0])
        if more:
            raise ConfigError(f"{files[0]} must hold exactly one certificate")
        key = pem.private_key(contents[1], files[1])
        if not isinstance(
            key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
        ):
            raise ConfigError(f"{files[1]} must hold an RSA, ECDSA or Ed25519 key")
        if key.public_key() != certificate.public_key():
            raise ConfigError(f"{files[1]} is not the key of {files[0]}")
        return cls(certificate, key)

    @property
    def digest(self) -> hashes.SHA256 | hashes.SHA384 | hashes.SHA512 | None:
        if isinstance(self.key, ed25519.Ed25519PrivateKey):
            return None
        size = self.key.key_size if isinstance(self.key, ec.EllipticCurvePrivateKey) else 0
        return hashes.SHA512() if size > 384 else hashes.SHA384() if size > 256 else hashes.SHA256()


class CertificateAuthority:
    """Reads its files again for each certificate, so call `issue` in a thread."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        contents = list(map(pem.read, self._files))
        self._loaded = contents, _KeyPair.parse(self._files, contents)

    def _current(self) -> _KeyPair:
        try:
            if (contents := list(map(pem.read, self._files))) != self._loaded[0]:
                self._loaded = contents, _KeyPair.parse(self._files, contents)
        except ConfigError as error:
            log.warning("%s; signing with the last good pair", error)
        return self._loaded[1]

    def issue(self, request: Request, lifetime: timedelta, now: datetime) -> bytes:
        """Returns a PEM certificate. It is never a CA certificate, and never outlives the CA's."""
        pair = self._current()
        if now >= (limit := pair.certificate.not_valid_after_utc):
            raise ConfigError(f"the certificate in {self._files[0]} expired at {limit}")
        # The certificate is backdated to allow for clock skew. Those minutes count towards its
        # lifetime, unless the lifetime is short.
        start = now - _BACKDATE
        builder = (
            x509.CertificateBuilder()
            .subject_name(request.subject)
            .issuer_name(pair.certificate.subject)
            .public_key(request.public_key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(start)
            .not_valid_after(min((now if lifetime < _SHORT_LIFETIME else start) + lifetime, limit))
        )
        for extension, critical in _extensions(request, pair.certificate):
            builder = builder.add_extension(extension, critical)
        return builder.sign(pair.key, pair.digest).public_bytes(Encoding.PEM)


def _extensions(
    request: Request, issuer: x509.Certificate
) -> Iterator[tuple[x509.ExtensionType, bool]]:
    bits = {bit: bool(words & request.usages) for bit, words in _KEY_USAGES.items()}
    if not bits["key_agreement"]:  # The next two usages mean nothing without key agreement.
        bits["encipher_only"] = bits["decipher_only"] = False
    if any(bits.values()):
        yield x509.KeyUsage(**bits), True
    if purposes := dict.fromkeys(
        oid for word, oid in _EXTENDED_KEY_USAGES.items() if word in request.usages
    ):
        yield x509.ExtendedKeyUsage(map(x509.ObjectIdentifier, purposes)), False
    yield x509.BasicConstraints(ca=False, path_length=None), True
    for extension in issuer.extensions:
        if isinstance(identifier := extension.value, x509.SubjectKeyIdentifier):
            yield x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier), False
    if request.names:
        yield x509.SubjectAlternativeName(request.names), not request.subject
