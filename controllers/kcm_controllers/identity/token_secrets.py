"""Recognizes the Secrets that hold service account tokens, and signs those tokens."""

import hashlib
from pathlib import Path

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

from pyinformer import _pem as pem
from pyinformer.api.core.v1 import Secret, ServiceAccount
from pyinformer.client import ConfigError

ACCOUNT_NAME = "kubernetes.io/service-account.name"
ACCOUNT_UID = "kubernetes.io/service-account.uid"

_ISSUER = "kubernetes/serviceaccount"
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class _Reference(msgspec.Struct, gc=False):
    name: str = ""


class _Account(msgspec.Struct, gc=False):
    secrets: list[_Reference] | None = None


_decode = msgspec.json.Decoder(_Account).decode


def listed_secrets(account: ServiceAccount) -> list[str]:
    """Returns the names in `account.secrets`, read from JSON because there may be 80,000."""
    return [each.name for each in _decode(account.to_json()).secrets or ()]


def is_token(secret: Secret) -> bool:
    return secret.type == "kubernetes.io/service-account-token"


def account_key(secret: Secret) -> str:
    return f"{secret.namespace}/{secret.metadata.annotations.get(ACCOUNT_NAME, '')}"


def belongs_to(secret: Secret, account: ServiceAccount) -> bool:
    """A Secret without a UID annotation belongs to whichever account has the annotated name."""
    uid = secret.metadata.annotations.get(ACCOUNT_UID)
    return account.key == account_key(secret) and uid in (None, "", account.uid)


class TokenSigner:
    """Signs the JWTs that token Secrets hold."""

    def __init__(self, file: Path) -> None:
        key = pem.private_key(pem.read(file), file)
        if isinstance(key, rsa.RSAPrivateKey):
            self._algorithm = "RS256"
        elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _BY_CURVE:
            self._algorithm = _BY_CURVE[key.curve.name]
        else:
            raise ConfigError(f"{file} must hold an RSA key, or an ECDSA key on P-256, 384 or 521")
        self._key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey = key
        public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self._key_id = base64url_encode(hashlib.sha256(public).digest()).decode()

    def sign(self, account: ServiceAccount, secret: Secret) -> bytes:
        """Returns a JWT with no expiry. The API server accepts it as long as the Secret exists."""
        claims = {
            "iss": _ISSUER,
            "kubernetes.io/serviceaccount/namespace": account.namespace,
            "kubernetes.io/serviceaccount/secret.name": secret.name,
            "kubernetes.io/serviceaccount/service-account.name": account.name,
            "kubernetes.io/serviceaccount/service-account.uid": account.uid,
            "sub": f"system:serviceaccount:{account.namespace}:{account.name}",
        }
        headers = {"kid": self._key_id, "typ": None}
        return jwt.encode(claims, self._key, self._algorithm, headers).encode()
