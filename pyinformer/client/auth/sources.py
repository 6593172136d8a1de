"""Where credentials come from: a kubeconfig, the pod's service account, a `Configuration`.

kubernetes_asyncio loads tokens and certificates. It is slow to import, so that happens late and in
a thread.
"""

import asyncio
import importlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pyinformer.client.auth.credentials import REREAD_SECONDS, Credentials, Identity, IdentitySource
from pyinformer.client.auth.exec_plugin import ExecPlugin
from pyinformer.client.auth.kubeconfig import Section, Selection, select_context
from pyinformer.client.auth.oidc import OidcProvider
from pyinformer.client.endpoint import Endpoint
from pyinformer.client.errors import ConfigError

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_OWN_CREDENTIALS = {
    "token",
    "tokenFile",
    "username",
    "client-certificate",
    "client-certificate-data",
}

Source = tuple[Endpoint, IdentitySource]


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # kubernetes_asyncio lets any kind of error through.
        raise ConfigError(f"cannot load {what}: {str(error) or type(error).__name__}") from None


def _library(module: str) -> Any:
    return importlib.import_module(f"kubernetes_asyncio.{module}")


def _endpoint(configuration: Any, namespace: str = "default") -> Endpoint:
    return Endpoint(
        configuration.host,
        configuration.ssl_ca_cert,
        configuration.verify_ssl,
        configuration.tls_server_name,
        configuration.proxy,
        configuration.proxy_headers,
        namespace,
    )


async def _identity(endpoint: Endpoint, configuration: Any, **details: Any) -> Identity:
    # Older code keeps the token under "authorization", and its prefix too.
    keys = configuration.api_key
    name = (
        "authorization" if "authorization" in keys and "BearerToken" not in keys else "BearerToken"
    )
    authorization = await configuration.get_api_key_with_prefix(name)
    files = configuration.cert_file, configuration.key_file
    tls = await asyncio.to_thread(endpoint.tls, *files)
    scheme, _, token = (authorization or "").partition(" ")
    if scheme == "Bearer" and not token.strip():
        raise ValueError("the token is empty")
    return Identity(tls, f"{scheme} {token.strip()}".strip(), *files, **details)


def _in_thread(coroutine: Any) -> Any:
    """The library's coroutines read and write files, so they get a loop of their own."""
    return asyncio.to_thread(lambda: asyncio.run(coroutine()))


def _impersonation(user: Section) -> Iterator[tuple[str, str]]:
    for key, header in ("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid"):
        if key in user:
            yield header, user[key]
    for group in user.get("as-groups", ()):
        yield "Impersonate-Group", group
    for key, values in user.get("as-user-extra", {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", value


class _Kubeconfig:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._what = f"the credentials of context {selection.name!r}"
        # Like kubectl, send no credentials without TLS, and let a token file win over a token.
        secure = selection.cluster["server"].startswith("https:")
        self._user = dict(selection.user) if secure else {}
        if "tokenFile" in self._user:
            self._user.pop("token", None)
        plugin, provider = self._user.pop("exec", None), self._user.pop("auth-provider", None)
        if provider and provider["name"] != "oidc":
            raise ConfigError(
                f"the auth-provider {provider['name']!r} is not supported; use its exec plug-in"
            )
        self._oidc = OidcProvider(selection) if provider else None
        needs_plugin = plugin and not provider and not self._user.keys() & _OWN_CREDENTIALS
        self._plugin = ExecPlugin(plugin, selection.cluster) if needs_plugin else None

    async def open(self) -> Source:
        with _failing_as(self._what):
            configuration = await _in_thread(lambda: self._configure({}))
        self._endpoint = _endpoint(configuration, self._selection.namespace)
        return self._endpoint, self._load

    async def _configure(self, user: Section) -> Any:
        document = {
            "current-context": "chosen",
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": self._selection.cluster}],
            "users": [{"name": "chosen", "user": user}],
        }
        loader = _library("config.kube_config").KubeConfigLoader(document)
        configuration = _library("client").Configuration()
        await loader.load_and_set(configuration)
        if "tokenFile" in user and not configuration.api_key:
            raise ValueError("the token is empty")  # The library would go on as nobody.
        return configuration

    async def _issue(self) -> tuple[Section, float]:
        """What a plug-in or an issuer adds to the user section, and for how many seconds."""
        if self._oidc:
            token, lifetime = await asyncio.to_thread(self._oidc.token)
            return {"token": token}, lifetime
        return await self._plugin.run() if self._plugin else ({}, math.inf)

    async def _load(self) -> Identity:
        with _failing_as(self._what):
            issued, lifetime = await self._issue()
            return await _identity(
                self._endpoint,
                await _in_thread(lambda: self._configure(self._user | issued)),
                impersonation=tuple(_impersonation(self._selection.user)),
                lifetime=lifetime,
                refresh_in=math.inf if self._plugin else REREAD_SECONDS,
            )


async def _in_cluster() -> Source:
    directory = SERVICE_ACCOUNT_DIRECTORY

    def configure() -> Any:
        configuration = _library("client").Configuration()
        _library("config").load_incluster_config(
            configuration,
            try_refresh_token=False,  # Its own refresh would not happen on a 401.
            token_filename=str(directory / "token"),
            cert_filename=str(directory / "ca.crt"),
        )
        return configuration

    def locate() -> Endpoint:
        file = directory / "namespace"
        namespace = file.read_text().strip() if file.exists() else ""
        return _endpoint(configure(), namespace or "default")

    async def load() -> Identity:
        with _failing_as("the pod's service account"):
            configuration = await asyncio.to_thread(configure)
            return await _identity(endpoint, configuration, refresh_in=REREAD_SECONDS)

    with _failing_as(f"the pod's service account from {directory}"):
        endpoint = await asyncio.to_thread(locate)
    return endpoint, load


def from_configuration(configuration: Any) -> Source:
    endpoint = _endpoint(configuration)

    async def load() -> Identity:
        with _failing_as("the Configuration's credentials"):
            return await _identity(endpoint, configuration, refresh_in=REREAD_SECONDS)

    return endpoint, load


def _default_paths() -> list[Path]:
    named = os.environ.get("KUBECONFIG", "")
    # pathlib would raise in a pod whose user has no home directory, or may not enter it.
    names = map(os.path.expanduser, (named or "~/.kube/config").split(os.pathsep))
    found = [Path(name) for name in filter(os.path.exists, names)]
    if not found and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise ConfigError(
            f"no cluster is configured: {named or '~/.kube/config'} does not exist, and this is "
            "not a pod; name a kubeconfig or set KUBECONFIG"
        )
    return found


async def from_environment(
    kubeconfig: str | os.PathLike[str] | None, context: str | None
) -> Source:
    """The file named, else KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    paths = [Path(kubeconfig)] if kubeconfig else await asyncio.to_thread(_default_paths)
    if paths:
        return await _Kubeconfig(await asyncio.to_thread(select_context, paths, context)).open()
    if context:
        raise ConfigError(f"there is no kubeconfig to take the context {context!r} from")
    return await _in_cluster()


async def lend(endpoint: Endpoint, credentials: Credentials) -> Any:
    """A `Configuration` that asks `credentials` for the token before each of its requests."""
    identity = await credentials.current()
    if identity.impersonation:
        raise ConfigError("kubernetes_asyncio cannot impersonate, and would act with more rights")
    configuration = (await asyncio.to_thread(_library, "client")).Configuration(endpoint.server)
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
