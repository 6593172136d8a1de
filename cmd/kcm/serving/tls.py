"""The TLS of kcm's port. This reads and writes files, so call it in a thread."""

import argparse
import re
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kcm_controllers.identity import pem
from pyinformer.client import ConfigError

_STEM = "kube-controller-manager"
_SUITE = re.compile(
    r"TLS_(?:(ECDHE_(?:ECDSA|RSA))|RSA)_WITH_(AES_128_(?:CBC_SHA|CBC_SHA256|GCM_SHA256)"
    r"|AES_256_(?:CBC_SHA|GCM_SHA384)|CHACHA20_POLY1305(?:_SHA256)?|RC4_128_SHA|3DES_EDE_CBC_SHA)"
)
_SUITE_OF_1_3 = re.compile(r"TLS_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256)")


def _self_signed(directory: Path) -> tuple[Path, Path]:
    """Made unless the directory has one."""
    files = directory / f"{_STEM}.crt", directory / f"{_STEM}.key"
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


def is_suite(name: str) -> bool:
    return bool(_SUITE.fullmatch(name) or _SUITE_OF_1_3.fullmatch(name))


def openssl_name(suite: str) -> str:
    """Of a TLS 1.2 suite that is named as in Go."""
    parts = _SUITE.fullmatch(suite)
    assert parts, "the flag takes no other"
    cipher = parts[2].replace("AES_", "AES").replace("_CBC", "").replace("1305_SHA256", "1305")
    return "_".join(filter(None, [parts[1], cipher])).replace("_", "-")


def _limit(context: ssl.SSLContext, given: argparse.Namespace) -> None:
    if given.tls_min_version == "VersionTLS13":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    # As in Go, the suites of TLS 1.3 cannot be chosen.
    if suites := [s for s in given.tls_cipher_suites or () if not _SUITE_OF_1_3.fullmatch(s)]:
        try:
            context.set_ciphers(":".join(map(openssl_name, suites)))
        except ssl.SSLError:
            raise ConfigError("none of --tls-cipher-suites is available") from None
    elif given.tls_cipher_suites:
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _load(context: ssl.SSLContext, certificate: Path, key: Path) -> None:
    # OpenSSL's own errors do not say which of the two is at fault.
    pem.certificates(pem.read(certificate), certificate)
    pem.private_key(pem.read(key), key)
    try:
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        reason = (error.reason or "unusable").lower().replace("_", " ")
        raise ConfigError(f"cannot serve with {certificate} and {key}: {reason}") from None


def server_context(given: argparse.Namespace, client_ca: str | None) -> ssl.SSLContext:
    """`client_ca` is in PEM. It alone vouches for callers, never the system's authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _limit(context, given)
    try:
        if given.tls_cert_file:
            _load(context, given.tls_cert_file, given.tls_private_key_file)
        elif given.cert_dir:
            _load(context, *_self_signed(given.cert_dir))
        else:
            with tempfile.TemporaryDirectory() as directory:
                _load(context, *_self_signed(Path(directory)))
    except OSError as error:
        raise ConfigError(f"cannot keep a self-signed certificate: {error}") from None
    if client_ca:
        try:
            context.load_verify_locations(cadata=client_ca.encode("ascii", "ignore").decode())
        except ssl.SSLError:
            raise ConfigError("the client CA holds no PEM certificate") from None
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
