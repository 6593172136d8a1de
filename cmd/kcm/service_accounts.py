"""A service account of its own for each controller, so that each has only its stock role."""

from contextlib import suppress

from pyinformer import Client
from pyinformer.api.authentication.v1 import TokenRequest, TokenRequestSpec
from pyinformer.api.core.v1 import ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, NotFound

_NAMESPACE = "kube-system"
_TOKEN_SECONDS = 600


def client_for(client: Client, account: str, user_agent: str) -> Client:
    """The account is created if it is missing, at the start or later."""
    tokens = client.subresource(ServiceAccount, account, "token", namespace=_NAMESPACE)
    request = TokenRequest(spec=TokenRequestSpec(expiration_seconds=_TOKEN_SECONDS))

    async def token() -> tuple[str, float]:
        try:
            issued = await tokens.create(request)
        except NotFound:
            with suppress(AlreadyExists):
                metadata = ObjectMeta(name=account, namespace=_NAMESPACE)
                await client.create(ServiceAccount(metadata=metadata))
            issued = await tokens.create(request)
        return issued.status.token, issued.spec.expiration_seconds or _TOKEN_SECONDS

    return client.derive(user_agent=user_agent, token=token)
