"""The JWTs in service account token Secrets."""

import hashlib
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

from kcm_controllers.identity import pem
from pyinformer.api.core.v1 import Secret, ServiceAccount
from pyinformer.client import ConfigError

_ISSUER = "kubernetes/serviceaccount"
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class TokenSigner:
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
        """It never expires; the API server takes it for as long as the Secret exists."""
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
