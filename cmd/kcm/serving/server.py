"""The HTTPS port. It serves the library's routes and /configz, behind delegated authorization."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web

from kcm.options import Options
from kcm.serving.delegation import DelegatedAuth
from kcm.serving.tls import server_tls
from kcm_controllers.identity import pem
from pyinformer import Client, Manager
from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import ConfigError, KubernetesError, NotFound
from pyinformer.runtime.observe import routes
from pyinformer.runtime.serving import ServingError, listening

log = logging.getLogger("pyinformer.kcm")

_NOT_SHOWN = "master", "nodes"
"""/configz hides these flags: --master may hold a password, and only `kcm dev` has --nodes."""
_SHUTDOWN_SECONDS = 1


def _routes(
    manager: Manager, options: Options, home: asyncio.AbstractEventLoop
) -> list[web.RouteDef]:
    def health_problems() -> list[str]:
        return [] if manager.is_healthy else ["unhealthy"]

    async def explain(kind: str, name: str, namespace: str | None, cluster: str) -> object:
        return await manager.explain(kind, name, namespace=namespace, cluster=cluster)

    async def configz(_: web.Request) -> web.Response:
        shown = {flag: value for flag, value in options.by_flag().items() if flag not in _NOT_SHOWN}
        return web.json_response({"kcm": shown}, dumps=partial(json.dumps, default=str))

    return [
        # The health routes need no authentication, so only the log gives a failure's reasons.
        *routes.health_routes(home, health_problems, manager.problems, show_reasons=False),
        routes.metrics_route(manager.metrics),
        routes.trace_route(home, explain, loopback_only=False),
        web.get("/configz", configz),
    ]


async def _client_ca(options: Options, authenticator: Client | None) -> str | None:
    if options.client_ca_file:
        data = await asyncio.to_thread(pem.read, options.client_ca_file)
        pem.certificates(data, options.client_ca_file)
        return data.decode(errors="replace")
    if authenticator is None or options.authentication_skip_lookup:
        return None
    name = "extension-apiserver-authentication"
    try:
        found = await authenticator.get(ConfigMap, name, namespace="kube-system")
    except KubernetesError as error:
        problem = f"cannot look up the cluster's client CA: {error}"
        if not (options.authentication_tolerate_lookup_failure or isinstance(error, NotFound)):
            raise ConfigError(problem) from None
        log.warning("%s", problem)
        return None
    return found.data.get("client-ca-file")


@asynccontextmanager
async def serving(manager: Manager, options: Options, agent: str) -> AsyncIterator[None]:
    """The port has an event loop of its own, so a busy kcm does not fail its liveness probe."""
    server = _serving(manager, options, agent, asyncio.get_running_loop())
    async with SideLoop() as side, side.entered(server):
        yield


@asynccontextmanager
async def _serving(
    manager: Manager, options: Options, agent: str, home: asyncio.AbstractEventLoop
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:

        async def connect(kubeconfig: Path | None) -> Client | None:
            if kubeconfig is None:
                return None
            client = Client.connect(
                kubeconfig=kubeconfig, qps=200, burst=400, timeout=10, user_agent=agent
            )
            return await stack.enter_async_context(client)

        authenticator = await connect(options.authentication_kubeconfig)
        auth = DelegatedAuth(
            options, authenticator, await connect(options.authorization_kubeconfig)
        )
        client_ca = await _client_ca(options, authenticator)
        tls, certificate = await asyncio.to_thread(server_tls, options, client_ca)
        if certificate is not None:
            host = await stack.enter_async_context(TaskHost("the HTTPS port"))
            host.spawn(certificate.follow, "following the certificate")
        ip = options.bind_address
        server = listening(
            "HTTPS",
            f"{'' if ip is None or ip.is_unspecified else ip}:{options.secure_port}",
            _routes(manager, options, home),
            _SHUTDOWN_SECONDS,
            tls,
            middlewares=[auth.guard],
            reuse_port=options.permit_port_sharing,
        )
        try:
            log.info("serving HTTPS on %s", await stack.enter_async_context(server))
        except ServingError as error:
            raise ConfigError(str(error)) from None
        yield
