"""OpenTelemetry spans for reconciles. Only a manager that has a tracer provider imports this."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from opentelemetry.context import Context
from opentelemetry.trace import TracerProvider

from pyinformer.client.http.pool import Pool, Sender
from pyinformer.client.http.spans import TracedPool, mark_failed
from pyinformer.client.http.transport import wrap_pool
from pyinformer.runtime.controller.errors import Deferred
from pyinformer.runtime.settings import Around, Attempt


def with_spans(provider: TracerProvider, manager: str, inner: Around | None) -> Around:
    """An `around` that runs each attempt, and the program's own `inner`, in a span."""
    tracer = provider.get_tracer("pyinformer")

    @asynccontextmanager
    async def around(attempt: Attempt) -> AsyncIterator[None]:
        result: str | None = None

        def traced(pool: Pool) -> Sender:
            # A task that the reconcile has started inherits this function, and may outlive it.
            return TracedPool(pool, tracer) if result is None else pool

        with tracer.start_as_current_span(
            f"reconcile {attempt.controller}",
            Context(),  # Workers inherit whatever span was current as the manager started.
            attributes={
                "pyinformer.manager": manager,
                "pyinformer.controller": attempt.controller,
                "pyinformer.key": attempt.key,
            },
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            token = wrap_pool.set(traced)
            try:
                async with nullcontext() if inner is None else inner(attempt):
                    yield
                result = "success"
            except Deferred:
                result = "deferred"
                raise
            except Exception as error:
                result = "error"
                mark_failed(span, error)
                raise
            finally:
                result = result or "cancelled"
                span.set_attribute("pyinformer.result", result)
                wrap_pool.reset(token)

    return around
