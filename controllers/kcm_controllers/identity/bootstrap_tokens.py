"""The Secrets that hold bootstrap tokens."""

from pyinformer.api.core.v1 import Secret

NAMESPACE = "kube-system"


def is_bootstrap_token(secret: Secret | None) -> bool:
    if secret is None or secret.namespace != NAMESPACE:
        return False
    return secret.type == "bootstrap.kubernetes.io/token"


def concerns_a_token(old: Secret | None, new: Secret | None) -> bool:
    return is_bootstrap_token(old) or is_bootstrap_token(new)
