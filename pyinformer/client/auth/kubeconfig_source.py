"""Turning a kubeconfig's cluster into an `Endpoint`, and its user into an `Identity`."""

import logging
import math
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import msgspec

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client.auth import credentials
from pyinformer.client.auth.credentials import Identity, Source, as_config_error
from pyinformer.client.auth.exec_plugin import ExecPlugin
from pyinformer.client.auth.kubeconfig import SelectedContext
from pyinformer.client.auth.kubeconfig_schema import Cluster, User
from pyinformer.client.auth.oidc import OidcProvider
from pyinformer.client.auth.secret_files import read_token, temporary_file
from pyinformer.client.endpoint import Endpoint
from pyinformer.client.errors import ConfigError

log = logging.getLogger("pyinformer.client")


def _as_file(data: bytes, path: str) -> str | None:
    """Returns a temporary file that holds `data` if there is any, and otherwise `path`."""
    return temporary_file(data) if data else path or None


def _uses_tls(cluster: Cluster) -> bool:
    return cluster.server.lower().startswith("https://")


def _endpoint(cluster: Cluster, namespace: str) -> Endpoint:
    # To client-go, a kubeconfig's server without a scheme is a plain HTTP one.
    server = cluster.server if "://" in cluster.server else f"http://{cluster.server}"
    ca_file = None
    if _uses_tls(cluster):
        ca_file = _as_file(cluster.certificate_authority_data, cluster.certificate_authority)
    if ca_file and cluster.insecure_skip_tls_verify:
        raise ValueError(
            "its cluster has both a certificate authority and insecure-skip-tls-verify; remove one"
        )
    return Endpoint(
        server,
        ca_file,
        verify=not cluster.insecure_skip_tls_verify,
        server_name=cluster.tls_server_name or None,
        proxy=cluster.proxy_url or None,
        namespace=namespace or "default",
        compression=cluster.disable_compression is not True,
    )


def _impersonation_headers(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    elif user.as_uid or user.as_groups or user.as_user_extra:
        raise ValueError("as-uid, as-groups and as-user-extra need a user to impersonate in `as`")
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    for group in user.as_groups:
        yield "Impersonate-Group", group
    for key, values in user.as_user_extra.items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", value


class _IdentityLoader:
    """Loads a user's credentials, with client-go's order of precedence.

    The Authorization header comes from the first of `tokenFile`, `token`, `username` and
    `auth-provider`. The exec plug-in runs only for a user with none of these and no certificate.
    """

    def __init__(self, selected: SelectedContext, cluster: Cluster, endpoint: Endpoint) -> None:
        self._description = f"the credentials of context {selected.name!r}"
        self._endpoint = endpoint
        self._impersonation = tuple(_impersonation_headers(selected.user))
        # Like kubectl, the client sends no credentials without TLS.
        self._user = user = selected.user if _uses_tls(cluster) else User()
        self._token = user.token
        self._oidc = self._plugin = None
        has_header = user.token_file or user.token or user.username
        has_certificate = user.client_certificate or user.client_certificate_data
        if provider := user.auth_provider:
            if provider.name != "oidc":
                raise ValueError(
                    f"the auth-provider {provider.name!r} is not supported; use its exec plug-in"
                )
            assert selected.user_file is not None
            self._oidc = OidcProvider(provider.config, selected.user_file, selected.context.user)
        elif user.exec and not has_header and not has_certificate:
            self._plugin = ExecPlugin(user.exec, cluster)

    async def load(self) -> Identity:
        with as_config_error(self._description):
            if self._plugin:
                identity = await self._plugin.identity(self._endpoint)
            else:
                identity = await in_own_thread(self._read_identity)
        return replace(identity, impersonation=self._impersonation)

    def _read_identity(self) -> Identity:
        user = self._user
        cert_file = _as_file(user.client_certificate_data, user.client_certificate)
        key_file = _as_file(user.client_key_data, user.client_key) if cert_file else None
        authorization, lifetime = self._authorization()
        return Identity(
            self._endpoint.tls(cert_file, key_file),
            authorization,
            cert_file,
            key_file,
            lifetime=lifetime,
            refresh_in=credentials.REREAD_SECONDS,
        )

    def _authorization(self) -> tuple[str, float]:
        """The Authorization header, and the seconds for which it is valid."""
        user = self._user
        if user.token_file:
            try:
                self._token = read_token(Path(user.token_file))
            except (OSError, ValueError):
                # Beside a `token`, the file may be missing or empty. The last good token stays.
                if not user.token:
                    raise
        if self._token:
            return f"Bearer {self._token.strip()}".strip(), math.inf
        if user.username:
            pair = b64encode(f"{user.username}:{user.password}".encode())
            return f"Basic {pair.decode()}", math.inf
        if self._oidc:
            token, lifetime = self._oidc.token()
            return f"Bearer {token}", lifetime
        return "", math.inf


def from_kubeconfig(selected: SelectedContext, server: str | None) -> Source:
    """Call this in a thread. `server` replaces the cluster's own."""
    cluster = selected.cluster
    if not (server or cluster.server):
        raise ConfigError(selected.why_no_server)
    if selected.context.user and not selected.user_file:
        log.warning("the kubeconfig has no user %r; sending no credentials", selected.context.user)
    with as_config_error(f"the context {selected.name!r}"):
        if server:
            cluster = msgspec.structs.replace(cluster, server=Endpoint(server).server)
        endpoint = _endpoint(cluster, selected.context.namespace)
        return Source(endpoint, _IdentityLoader(selected, cluster, endpoint).load)
