"""Keys, authorities and CertificateSigningRequests for tests."""

import uuid
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from pyinformer.api.certificates.v1 import CertificateSigningRequest

PEM = serialization.Encoding.PEM
CLIENT = "kubernetes.io/kube-apiserver-client"
KUBELET_CLIENT = "kubernetes.io/kube-apiserver-client-kubelet"
KUBELET_SERVING = "kubernetes.io/kubelet-serving"
LEGACY = "kubernetes.io/legacy-unknown"
CLIENT_AUTH = ["digital signature", "client auth"]
SERVER_AUTH = ["digital signature", "server auth"]
NODE = "CN=system:node:n1,O=system:nodes"


def ec_key(curve=ec.SECP256R1):
    return ec.generate_private_key(curve())


def rsa_key():
    return rsa.generate_private_key(65537, 2048)


def write_key(path, key):
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    path.write_bytes(key.private_bytes(PEM, *plain))
    return path


def self_signed(key, name, until=None):
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    until = until or datetime.now(UTC) + timedelta(days=3650)
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(True, None), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    )


def write_authority(directory, name, key=None, until=None):
    """Returns the certificate's file and the key's."""
    key, file = key or ec_key(), directory / f"{name}.crt"
    file.write_bytes(self_signed(key, name, until).public_bytes(PEM))
    return file, write_key(directory / f"{name}.key", key)


def request(signer, subject=NODE, usages=CLIENT_AUTH, names=(), extensions=(), key=None, **spec):
    if isinstance(subject, str):
        subject = x509.Name.from_rfc4514_string(subject)
    builder = x509.CertificateSigningRequestBuilder(subject)
    for extension in [*extensions, *([x509.SubjectAlternativeName(names)] if names else [])]:
        builder = builder.add_extension(extension, False)
    encoded = builder.sign(key or ec_key(), hashes.SHA256()).public_bytes(PEM)
    spec = {"signerName": signer, "usages": usages, "request": encoded, **spec}
    return CertificateSigningRequest.from_dict(
        {"metadata": {"name": uuid.uuid4().hex}, "spec": spec}
    )


def with_condition(csr, type, at=None):
    condition = {"type": type, "status": "True", **({"lastUpdateTime": at} if at else {})}
    return csr.merge({"status": {"conditions": [*csr.status.conditions, condition]}})


def extension(certificate, kind):
    return next((e.value for e in certificate.extensions if isinstance(e.value, kind)), None)
