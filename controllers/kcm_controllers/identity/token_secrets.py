"""Secrets that hold a service account's long-lived token."""

from pyinformer.api.core.v1 import Secret, ServiceAccount

ACCOUNT_NAME = "kubernetes.io/service-account.name"
ACCOUNT_UID = "kubernetes.io/service-account.uid"


def is_token(secret: Secret) -> bool:
    return secret.type == "kubernetes.io/service-account-token"


def account_key(secret: Secret) -> str:
    return f"{secret.namespace}/{secret.metadata.annotations.get(ACCOUNT_NAME, '')}"


def belongs_to(secret: Secret, account: ServiceAccount) -> bool:
    """A Secret that names no UID yet belongs to whichever account has the name."""
    uid = secret.metadata.annotations.get(ACCOUNT_UID)
    return account.key == account_key(secret) and uid in (None, "", account.uid)
