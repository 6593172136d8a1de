"""Taking credentials from a kubernetes_asyncio `Configuration`, and lending ours as one.

That library is slow to import, so it is imported only to lend, and in a thread.
"""

import importlib
from typing import Any

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client.auth.credentials import (
    REREAD_SECONDS,
    Credentials,
    Identity,
    Source,
    as_config_error,
)
from pyinformer.client.endpoint import Endpoint
from pyinformer.client.errors import ConfigError


async def _authorization(configuration: Any) -> str:
    # Many programs that use kubernetes_asyncio keep the token under "authorization".
    keys = configuration.api_key
    old_style = "authorization" in keys and "BearerToken" not in keys
    key = "authorization" if old_style else "BearerToken"
    scheme, _, token = (await configuration.get_api_key_with_prefix(key) or "").partition(" ")
    if scheme == "Bearer" and not token.strip():
        raise ValueError("the token is empty")
    return f"{scheme} {token.strip()}".strip()


def from_configuration(configuration: Any, server: str | None) -> Source:
    """`server` replaces the configuration's host."""
    endpoint = Endpoint(
        server or configuration.host,
        configuration.ssl_ca_cert,
        configuration.verify_ssl,
        configuration.tls_server_name,
        configuration.proxy,
        configuration.proxy_headers,
    )

    async def load() -> Identity:
        # The configuration's refresh hook is the user's code, and may raise anything.
        with as_config_error("the Configuration's credentials", Exception):
            authorization = await _authorization(configuration)
            files = configuration.cert_file, configuration.key_file
            tls = await in_own_thread(endpoint.tls, *files)
            return Identity(tls, authorization, *files, refresh_in=REREAD_SECONDS)

    return Source(endpoint, load)


async def lend_configuration(endpoint: Endpoint, credentials: Credentials) -> Any:
    """A `Configuration` that asks `credentials` for the token before each of its requests."""
    identity = await credentials.current()
    if identity.impersonation:
        raise ConfigError("kubernetes_asyncio cannot impersonate, and would act with more rights")
    library = await in_own_thread(importlib.import_module, "kubernetes_asyncio.client")
    configuration = library.Configuration(endpoint.server)
    configuration.ssl_ca_cert, configuration.verify_ssl = endpoint.ca_file, endpoint.verify
    configuration.tls_server_name = endpoint.server_name
    configuration.proxy, configuration.proxy_headers = endpoint.proxy, endpoint.proxy_headers
    configuration.disable_strict_ssl_verification = True
    configuration.cert_file, configuration.key_file = identity.cert_file, identity.key_file

    async def refresh(target: Any) -> None:
        target.api_key["BearerToken"] = (await credentials.current()).authorization

    if identity.authorization:
        configuration.api_key["BearerToken"] = identity.authorization
        configuration.refresh_api_key_hook = refresh
    return configuration
