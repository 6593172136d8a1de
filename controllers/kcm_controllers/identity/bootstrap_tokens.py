"""The Secrets that hold bootstrap tokens."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from pyinformer.api.core.v1 import Secret

NAMESPACE = "kube-system"
# Python reads more forms than the API server, for which any other has expired.
_RFC_3339 = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)")
_LONG_AGO = datetime.fromtimestamp(0, UTC)


def is_bootstrap_token(secret: Secret | None) -> bool:
    if secret is None or secret.namespace != NAMESPACE:
        return False
    return secret.type == "bootstrap.kubernetes.io/token"


def expiry_of(secret: Secret) -> datetime | None:
    if not (text := secret.data.get("expiration")):
        return None
    with suppress(ValueError):
        if _RFC_3339.fullmatch(text):
            return datetime.fromisoformat(text.decode())
    return _LONG_AGO


def concerns_a_token(old: Secret | None, new: Secret | None) -> bool:
    return is_bootstrap_token(old) or is_bootstrap_token(new)
