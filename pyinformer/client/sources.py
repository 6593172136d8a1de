"""Where credentials come from: a kubeconfig, the pod's service account, a `Configuration`.

kubernetes_asyncio does the work. It is slow to import, so that happens late and in a thread.
"""

import asyncio
import importlib
import math
import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pyinformer.client.credentials import REREAD_SECONDS, Credentials, Identity, IdentitySource
from pyinformer.client.endpoint import Endpoint
from pyinformer.client.errors import ConfigError
from pyinformer.client.kubeconfig import Selection, save_auth_provider, select_context

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_SECONDS = 300  # A plug-in may wait for a login in the browser.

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
    authorization = await configuration.get_api_key_with_prefix("BearerToken", "authorization")
    files = configuration.cert_file, configuration.key_file
    tls = await asyncio.to_thread(endpoint.tls, *files)
    scheme, _, token = (authorization or "").partition(" ")
    return Identity(tls, f"{scheme} {token.strip()}".strip(), *files, **details)


def _in_thread(coroutine: Any) -> Any:
    """The library's coroutines read and write files, so they get a loop of their own."""
    return asyncio.to_thread(lambda: asyncio.run(coroutine()))


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, header in ("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid"):
        if key in user:
            yield header, user[key]
    for group in user.get("as-groups", ()):
        yield "Impersonate-Group", str(group)
    for key, values in user.get("as-user-extra", {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", str(value)


class _Kubeconfig:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._what = f"the credentials of context {selection.name!r}"
        # Like kubectl, send no credentials without TLS, and let a token file win over a token.
        secure = selection.cluster["server"].startswith("https:")
        self._user = dict(selection.user) if secure else {}
        if "tokenFile" in self._user:
            self._user.pop("token", None)
        self._plugin = self._user.pop("exec", None)
        if self._user.keys() & {"token", "tokenFile", "username"}:
            self._plugin = None

    async def open(self) -> Source:
        with _failing_as(self._what):
            configuration = await _in_thread(lambda: self._configure({}))
        self._endpoint = _endpoint(configuration, self._selection.namespace)
        return self._endpoint, self._load

    async def _configure(self, user: dict[str, Any]) -> Any:
        document = {
            "current-context": "chosen",
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": self._selection.cluster}],
            "users": [{"name": "chosen", "user": user}],
        }
        loader = _library("config.kube_config").KubeConfigLoader(
            document, config_persister=lambda _: save_auth_provider(self._selection)
        )
        configuration = _library("client").Configuration()
        await loader.load_and_set(configuration)
        return configuration

    async def _run_plugin(self) -> tuple[dict[str, Any], float]:
        """The user section that the plug-in's answer amounts to, and its lifetime.

        The library's loader would drop the expiry of a certificate, and a certificate that
        comes with a token.
        """
        settings = _library("config.kube_config").ConfigNode("exec", self._plugin)
        async with asyncio.timeout(_PLUGIN_SECONDS):
            status = await _library("config.exec_provider").ExecProvider(settings).run()
        user = {"token": status["token"]} if status.get("token") else {}
        if status.get("clientCertificateData") and status.get("clientKeyData"):
            user["client-certificate-data"] = b64encode(status["clientCertificateData"].encode())
            user["client-key-data"] = b64encode(status["clientKeyData"].encode())
        if not user:
            raise ValueError("the exec plug-in gave neither a token nor a certificate and key")
        if not (expiry := status.get("expirationTimestamp")):
            return user, math.inf
        return user, (datetime.fromisoformat(expiry) - datetime.now(UTC)).total_seconds()

    async def _load(self) -> Identity:
        with _failing_as(self._what):
            issued, lifetime = await self._run_plugin() if self._plugin else ({}, math.inf)
            return await _identity(
                self._endpoint,
                await _in_thread(lambda: self._configure(self._user | issued)),
                impersonation=tuple(_impersonation(self._user)),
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
        return _endpoint(configure(), (directory / "namespace").read_text().strip())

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
    paths = [Path(name).expanduser() for name in (named or "~/.kube/config").split(os.pathsep)]
    found = [path for path in paths if path != Path() and path.exists()]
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
