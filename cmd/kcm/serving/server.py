"""The port and its pages."""

import argparse
import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import REGISTRY, generate_latest

from kcm.serving.delegation import Gate
from kcm.serving.tls import server_context
from kcm_controllers.identity import pem
from pyinformer import Client, Manager
from pyinformer._async.side_loop import SideLoop, call_on
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import ConfigError, KubernetesError, NotFound

log = logging.getLogger("pyinformer.kcm")

# No flags, or in the case of a URL one that may hold a password.
_NOT_SHOWN = ("cloud", "master", "server_ca_file")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Anyone can send a malformed request, and the error quotes its headers, a token included."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_requests_log = logging.getLogger("kcm.serving")
_requests_log.addFilter(_is_our_fault)


def _routes(
    manager: Manager, given: argparse.Namespace, home: asyncio.AbstractEventLoop
) -> list[web.RouteDef]:
    """Only readiness and the trace wait for `home`, the loop of the controllers."""

    async def alive(_: web.Request) -> web.Response:
        is_alive = manager.is_healthy
        return web.Response(status=200 if is_alive else 503, text="ok" if is_alive else "unhealthy")

    async def ready(_: web.Request) -> web.Response:
        # Anyone may ask, so the reasons are left to the log.
        is_ready = not await call_on(home, manager.problems)
        return web.Response(status=200 if is_ready else 503, text="ok" if is_ready else "not ready")

    async def metrics(_: web.Request) -> web.Response:
        parts = [await asyncio.to_thread(generate_latest, r) for r in (manager.metrics, REGISTRY)]
        return web.Response(body=b"".join(parts), content_type="text/plain; version=0.0.4")

    async def configz(_: web.Request) -> web.Response:
        flags = {
            name.replace("_", "-"): value
            for name, value in sorted(vars(given).items())
            if value is not None and name not in _NOT_SHOWN
        }
        return web.json_response({"kcm": flags}, dumps=partial(json.dumps, default=str))

    async def trace(request: web.Request) -> web.Response:
        kind, name, namespace = (request.query.get(w, "") for w in ("kind", "name", "namespace"))
        if not (kind and name):
            raise web.HTTPBadRequest(text="give kind= and name=, and optionally namespace=")
        try:
            explain = manager.explain(kind, name, namespace=namespace)
            found = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(explain, home))
            return web.json_response(found)
        except (ValueError, KubernetesError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None

    return [
        web.get("/healthz", alive),
        web.get("/livez", alive),
        web.get("/readyz", ready),
        web.get("/metrics", metrics),
        web.get("/configz", configz),
        web.get("/debug/trace", trace),
    ]


async def _client_ca(given: argparse.Namespace, authenticator: Client | None) -> str | None:
    if given.client_ca_file:
        data = await asyncio.to_thread(pem.read, given.client_ca_file)
        pem.certificates(data, given.client_ca_file)
        return data.decode(errors="replace")
    if authenticator is None or given.authentication_skip_lookup:
        return None
    name = "extension-apiserver-authentication"
    try:
        found = await authenticator.get(ConfigMap, name, namespace="kube-system")
    except KubernetesError as error:
        problem = f"cannot look up the cluster's client CA: {error}"
        if not (given.authentication_tolerate_lookup_failure or isinstance(error, NotFound)):
            raise ConfigError(problem) from None
        log.warning("%s", problem)
        return None
    return found.data.get("client-ca-file")


@asynccontextmanager
async def serving(manager: Manager, given: argparse.Namespace, agent: str) -> AsyncIterator[None]:
    """The port has an event loop of its own, so a busy kcm does not fail its liveness probe."""
    server = _serving(manager, given, agent, asyncio.get_running_loop())
    async with SideLoop() as side, side.entered(server):
        yield


@asynccontextmanager
async def _serving(
    manager: Manager, given: argparse.Namespace, agent: str, home: asyncio.AbstractEventLoop
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:

        async def connect(kubeconfig: Path | None) -> Client | None:
            if kubeconfig is None:
                return None
            client = Client.connect(
                kubeconfig=kubeconfig, qps=200, burst=400, timeout=10, user_agent=agent
            )
            return await stack.enter_async_context(client)

        authenticator = await connect(given.authentication_kubeconfig)
        gate = Gate(given, authenticator, await connect(given.authorization_kubeconfig))
        tls = await asyncio.to_thread(server_context, given, await _client_ca(given, authenticator))
        application = web.Application(middlewares=[gate.guard])
        application.add_routes(_routes(manager, given, home))
        runner = web.AppRunner(
            application,
            logger=_requests_log,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=1,
        )
        await runner.setup()
        address, port = given.bind_address, given.secure_port
        host = None if address is None or address.is_unspecified else str(address)
        where = f"{host or 'every interface'}, port {port}"
        try:
            try:
                sharing = given.permit_port_sharing
                await web.TCPSite(runner, host, port, ssl_context=tls, reuse_port=sharing).start()
            except OSError as error:
                raise ConfigError(f"cannot serve on {where}: {error.strerror}") from None
            log.info("serving HTTPS on %s", where)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()
