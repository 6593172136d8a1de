"""The TLS of kcm's port. This reads and writes files, so call it in a thread."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kcm.options import Options
from kcm.options.cipher_suites import is_of_tls_1_3, openssl_name
from kcm_controllers.identity import pem
from pyinformer.client import ConfigError
from pyinformer.runtime.serving import ServingCertificate

_STEM = "kube-controller-manager"


def _self_signed(directory: Path) -> tuple[Path, Path]:
    """The certificate and key in `directory`, which are made if there are none."""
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


def _restrict(context: ssl.SSLContext, options: Options) -> None:
    if options.tls_min_version == "VersionTLS13":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    # As in Go, the suites of TLS 1.3 cannot be chosen.
    if suites := [s for s in options.tls_cipher_suites or () if not is_of_tls_1_3(s)]:
        try:
            context.set_ciphers(":".join(map(openssl_name, suites)))
        except ssl.SSLError:
            raise ConfigError("none of --tls-cipher-suites is available") from None
    elif options.tls_cipher_suites:
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _load(options: Options, client_ca: str | None, certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _restrict(context, options)
    # Both files are checked first, since OpenSSL's errors do not say which one is at fault.
    pem.certificates(pem.read(certificate), certificate)
    pem.private_key(pem.read(key), key)
    try:
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        reason = (error.reason or "unusable").lower().replace("_", " ")
        raise ConfigError(f"cannot serve with {certificate} and {key}: {reason}") from None
    if client_ca:
        try:
            context.load_verify_locations(cadata=client_ca.encode("ascii", "ignore").decode())
        except ssl.SSLError:
            raise ConfigError("the client CA holds no PEM certificate") from None
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def server_tls(
    options: Options, client_ca: str | None
) -> tuple[ssl.SSLContext, ServingCertificate | None]:
    """Returns the port's TLS context, and the certificate to reload if it is kept in files.

    `client_ca` is in PEM. Only it verifies callers' certificates; the system's CAs do not.
    """
    load = partial(_load, options, client_ca)
    try:
        if options.tls_cert_file and options.tls_private_key_file:
            files = options.tls_cert_file, options.tls_private_key_file
        elif options.cert_dir:
            files = _self_signed(options.cert_dir)
        else:
            with tempfile.TemporaryDirectory() as directory:
                return load(*_self_signed(Path(directory))), None
    except OSError as error:
        raise ConfigError(f"cannot keep a self-signed certificate: {error}") from None
    certificate = ServingCertificate(*files, load)
    return certificate.tls, certificate
