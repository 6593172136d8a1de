"""OpenTelemetry spans for requests, by the HTTP client semantic conventions.

This imports opentelemetry, so it is itself imported only by a manager that has a tracer provider.
"""

import ssl
from http import HTTPMethod

from msgspec.structs import replace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from pyinformer.client.http.connection import Request, Response
from pyinformer.client.http.dialing import header_lines
from pyinformer.client.http.pool import Pool

# The API server reads this format. The global propagator would also send the program's baggage.
_PROPAGATOR = TraceContextTextMapPropagator()
_SAFE_PARAMETERS = {
    "allowWatchBookmarks",
    "dryRun",
    "fieldManager",
    "fieldValidation",
    "force",
    "limit",
    "resourceVersion",
    "resourceVersionMatch",
    "timeout",
    "timeoutSeconds",
    "watch",
}
"""Any other parameter, such as a selector or a command, may hold a value from an object."""


def mark_failed(span: Span, error: BaseException) -> None:
    """Records only the error's type, since its text may quote a password or an object."""
    kind = type(error)
    span.set_attribute(
        "error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    )
    span.set_status(StatusCode.ERROR)


def _full_url(server: URL, target: str) -> str:
    path, _, query = target.partition("?")
    parameters = (each.partition("=") for each in query.split("&") if each)
    shown = "&".join(
        f"{name}={value if name in _SAFE_PARAMETERS else 'REDACTED'}"
        for name, _, value in parameters
    )
    return f"{server.origin()}{server.raw_path.rstrip('/')}{path}?{shown}".removesuffix("?")


class TracedPool:
    """Stands in for a pool during one request, and makes a span of each attempt to send it.

    A span ends when the response's headers have come.
    """

    def __init__(self, pool: Pool, tracer: Tracer) -> None:
        self.host = pool.host
        self._pool = pool
        self._tracer = tracer
        self._attempts = 0

    def _start_span(self, method: str, target: str) -> Span:
        server, is_known = self._pool.server, method in HTTPMethod.__members__
        attributes: dict[str, str | int] = {
            "http.request.method": method if is_known else "_OTHER",
            "server.address": server.host or "",
            "server.port": server.port or 0,
            "url.full": _full_url(server, target),
        }
        if not is_known:
            attributes["http.request.method_original"] = method
        if self._attempts:
            attributes["http.request.resend_count"] = self._attempts
        self._attempts += 1
        name = method if is_known else "HTTP"
        return self._tracer.start_span(name, kind=SpanKind.CLIENT, attributes=attributes)

    async def send(self, tls: ssl.SSLContext, request: Request) -> Response:
        span = self._start_span(request.method, request.target)
        try:
            added: dict[str, str] = {}
            _PROPAGATOR.inject(added, set_span_in_context(span))
            headers = request.headers + header_lines(added.items())
            response = await self._pool.send(tls, replace(request, headers=headers))
        except BaseException as error:
            mark_failed(span, error)
            raise
        else:
            span.set_attribute("http.response.status_code", response.status)
            if response.status >= 400:
                span.set_attribute("error.type", str(response.status))
                span.set_status(StatusCode.ERROR)
            return response
        finally:
            span.end()
