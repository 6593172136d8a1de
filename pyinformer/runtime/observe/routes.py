"""The HTTP routes that show a manager's health, metrics and trace. kcm mounts the same ones.

They may be served on another thread's event loop. `home` is the loop of the controllers, and only
/readyz and the trace wait for it.
"""

import asyncio
import gzip
import re
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from aiohttp import web
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.side_loop import call_on
from pyinformer.client import KubernetesError
from pyinformer.runtime.observe.explain import ROUTE
from pyinformer.runtime.serving import is_loopback
from pyinformer.runtime.settings import HOME

Problems = Callable[[], Sequence[str]]
Explain = Callable[[str, str, str | None, str], Coroutine[Any, Any, object]]
"""Takes an object's kind, name, namespace and cluster."""

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# A weight of zero refuses the coding.
_ACCEPTS_GZIP = re.compile(r"(^|,) *gzip *(,|$|; *q=(1|0\.0*[1-9]))", re.IGNORECASE)


def health_routes(
    home: asyncio.AbstractEventLoop,
    health_problems: Problems,
    problems: Problems,
    *,
    show_reasons: bool = True,
    notes: Problems = tuple,
) -> list[web.RouteDef]:
    """/healthz, /livez and /readyz. Without `show_reasons`, they answer with one word or two.

    /readyz shows `notes` too, which do not make it fail.
    """

    def respond(found: Sequence[str], summary: str, more: Sequence[str] = ()) -> web.Response:
        if not show_reasons:
            return web.Response(status=503 if found else 200, text=summary if found else "ok")
        text = "\n".join([*(found or ["ok"]), *more]) + "\n"
        return web.Response(status=503 if found else 200, text=text)

    async def healthy(_: web.Request) -> web.Response:
        return respond(health_problems(), "unhealthy")

    async def ready(_: web.Request) -> web.Response:
        found, more = await call_on(home, lambda: (problems(), notes()))
        return respond(found, "not ready", more)

    return [web.get("/healthz", healthy), web.get("/livez", healthy), web.get("/readyz", ready)]


def metrics_route(registry: CollectorRegistry) -> web.RouteDef:
    # The default registry has the process's metrics, and those that the program defines.
    return page_route("/metrics", lambda: generate_latest(registry) + generate_latest(REGISTRY))


def page_route(path: str, render: Callable[[], bytes]) -> web.RouteDef:
    """A page of metrics, which is made in a thread and compressed there if the caller asks."""

    async def page(request: web.Request) -> web.Response:
        headers = {"Content-Type": _METRICS_TYPE, "Vary": "Accept-Encoding"}
        body = await in_own_thread(render)
        if _ACCEPTS_GZIP.search(request.headers.get("Accept-Encoding", "")):
            body = await in_own_thread(gzip.compress, body, compresslevel=1)
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=body, headers=headers)

    return web.get(path, page)


def trace_route(
    home: asyncio.AbstractEventLoop, explain: Explain, *, loopback_only: bool = True
) -> web.RouteDef:
    """An unknown kind gets 404, and a failed discovery 502."""

    async def trace(request: web.Request) -> web.Response:
        # A web page can point a host name of its own at 127.0.0.1.
        if loopback_only and not is_loopback(request.url.host):
            raise web.HTTPForbidden(text="the trace answers only to localhost")
        kind, name = request.query.get("kind"), request.query.get("name")
        if not kind or not name:
            raise web.HTTPBadRequest(text="give kind= and name=, and optionally namespace=")
        work = explain(
            kind, name, request.query.get("namespace"), request.query.get("cluster", HOME)
        )
        try:
            found = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, home))
        except ValueError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except KubernetesError as error:
            raise web.HTTPBadGateway(text=f"cannot look up the kind {kind!r}: {error}") from None
        return web.json_response(found)

    return web.get(ROUTE, trace)
