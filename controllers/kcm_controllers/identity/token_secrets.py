"""Secrets that hold a service account's long-lived token."""

import msgspec

from pyinformer.api.core.v1 import Secret, ServiceAccount

ACCOUNT_NAME = "kubernetes.io/service-account.name"
ACCOUNT_UID = "kubernetes.io/service-account.uid"


class _Reference(msgspec.Struct, gc=False):
    name: str = ""


class _Account(msgspec.Struct, gc=False):
    secrets: list[_Reference] | None = None


_decode = msgspec.json.Decoder(_Account).decode


def listed_secrets(account: ServiceAccount) -> list[str]:
    """An account may list 80,000, so their names are read from its JSON in one pass."""
    return [each.name for each in _decode(account.to_json()).secrets or ()]


def is_token(secret: Secret) -> bool:
    return secret.type == "kubernetes.io/service-account-token"


def account_key(secret: Secret) -> str:
    return f"{secret.namespace}/{secret.metadata.annotations.get(ACCOUNT_NAME, '')}"


def belongs_to(secret: Secret, account: ServiceAccount) -> bool:
    """A Secret that names no UID yet belongs to whichever account has the name."""
    uid = secret.metadata.annotations.get(ACCOUNT_UID)
    return account.key == account_key(secret) and uid in (None, "", account.uid)
