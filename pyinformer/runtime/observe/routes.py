"""The HTTP routes that show a manager's health, metrics and trace."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

from pyinformer._async.side_loop import ask
from pyinformer.client import KubernetesError
from pyinformer.runtime.observe.explain import ROUTE
from pyinformer.runtime.serving import is_loopback


def _verdict(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")


def health_routes(
    failures: Callable[[], list[str]],
    problems: Callable[[], list[str]],
    registry: CollectorRegistry,
) -> list[web.RouteDef]:
    """These are served on the side loop. Only /readyz waits for the loop that calls this."""
    home = asyncio.get_running_loop()

    async def healthy(_: web.Request) -> web.Response:
        return _verdict(failures())

    async def ready(_: web.Request) -> web.Response:
        return _verdict(await ask(home, problems))

    async def metrics(_: web.Request) -> web.Response:
        # The default registry has the process's metrics, and those that the program defines.
        parts = [await asyncio.to_thread(generate_latest, each) for each in (registry, REGISTRY)]
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=b"".join(parts), headers={"Content-Type": kind})

    return [
        web.get("/healthz", healthy),
        web.get("/readyz", ready),
        web.get("/metrics", metrics),
    ]


def trace_routes(
    explain: Callable[[str, str, str | None], Awaitable[object]],
) -> list[web.RouteDef]:
    async def trace(request: web.Request) -> web.Response:
        # A web page can point a name of its own at 127.0.0.1.
        if not is_loopback(request.url.host):
            raise web.HTTPForbidden(text="the trace answers only to localhost")
        kind, name = request.query.get("kind"), request.query.get("name")
        if not kind or not name:
            raise web.HTTPBadRequest(text="give kind= and name=, and optionally namespace=")
        try:
            return web.json_response(await explain(kind, name, request.query.get("namespace")))
        except ValueError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except KubernetesError as error:
            raise web.HTTPBadGateway(text=f"cannot look up the kind {kind!r}: {error}") from None

    return [web.get(ROUTE, trace)]
