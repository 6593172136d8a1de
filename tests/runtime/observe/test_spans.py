import asyncio
import sys
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from yarl import URL

from commands import finish
from objects import config_map
from pyinformer import Client, Manager
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Invalid, TransportError
from pyinformer.runtime.controller.errors import Deferred
from pyinformer.runtime.listening import listening
from waiting import eventually


@pytest.fixture
def provider():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = exporter.get_finished_spans
    return provider


@pytest.fixture
def spans_of(provider, client, namespace):
    """Runs one reconcile. Its span is the last of those that are returned."""

    async def run(reconcile, around=None, **options):
        manager = Manager("m", namespace=namespace, tracer_provider=provider, around=around)
        manager.controller(ConfigMap, max_retries=0, **options)(reconcile)
        await client.create(config_map("c", namespace))
        with provider.get_tracer("test").start_as_current_span("start-up", end_on_exit=False):
            async with manager.running(client):
                await eventually(lambda: any("reconcile" in s.name for s in provider.spans()))
        return provider.spans()

    return run


async def test_requests_are_children_of_their_reconcile(spans_of, provider, client, namespace):
    async def reconcile(config, ctx):
        await ctx.client.create(Secret(metadata=ObjectMeta(name="s", namespace=namespace)))
        with provider.get_tracer("test").start_as_current_span("mine"):
            await client.get(Secret, "s", namespace=namespace)

    *_, post, get, mine, root = await spans_of(reconcile)
    assert (root.name, root.parent) == ("reconcile configmap", None)
    assert root.attributes == {
        "pyinformer.manager": "m",
        "pyinformer.controller": "configmap",
        "pyinformer.key": f"{namespace}/c",
        "pyinformer.result": "success",
    }
    assert (post.parent, mine.parent, get.parent) == (root.context, root.context, mine.context)
    assert (post.name, get.name, get.kind) == ("POST", "GET", SpanKind.CLIENT)
    assert get.attributes == {
        "http.request.method": "GET",
        "server.address": "127.0.0.1",
        "server.port": URL(client.server).port,
        "url.full": f"{client.server}/api/v1/namespaces/{namespace}/secrets/s?timeout=65000ms",
        "http.response.status_code": 200,
    }
    assert {span.status.status_code for span in provider.spans()} == {StatusCode.UNSET}
    assert {span.context.trace_id for span in provider.spans()} == {root.context.trace_id}


async def test_no_value_gets_into_a_span(spans_of, namespace):
    async def reconcile(config, ctx):
        await ctx.client.list(Secret, namespace=namespace, selector="password=hunter2")
        metadata = ObjectMeta(name="s", namespace=namespace, labels={"a": "hunter2!"})
        with pytest.raises(Invalid, match="hunter2") as refusal:
            await ctx.client.create(Secret(metadata=metadata, string_data={"a": "hunter2"}))
        raise refusal.value

    *_, listing, post, root = spans = await spans_of(reconcile)
    assert "hunter2" not in "".join(span.to_json() for span in spans)
    assert "labelSelector=REDACTED" in listing.attributes["url.full"]
    assert post.attributes["error.type"] == "422"
    assert root.attributes["error.type"] == "pyinformer.client.errors.Invalid"
    assert post.status.status_code == root.status.status_code == StatusCode.ERROR


async def test_an_exec_has_a_span_without_its_command(spans_of, namespace):
    async def reconcile(config, ctx):
        await ctx.client.exec("absent", ["login", "hunter2"], namespace=namespace, container="c")

    *_, upgrade, root = await spans_of(reconcile)
    assert upgrade.parent == root.context
    assert "/pods/absent/exec?command=REDACTED&command=REDACTED&" in upgrade.attributes["url.full"]
    assert upgrade.attributes["http.response.status_code"] == 404


async def test_each_attempt_has_a_span_and_sends_its_id(spans_of, plane):
    heard = []

    async def answer(request):
        heard.append(request.headers)
        return web.Response(status=429 if len(heard) == 1 else 200, headers={"Retry-After": "0"})

    async def reconcile(config, ctx):
        token = context.attach(baggage.set_baggage("user", "someone"))
        async with (
            listening("test", "127.0.0.1:0", [web.route("*", "/", answer)], 1) as address,
            Client.connect(kubeconfig=plane.kubeconfig, server=f"http://{address}") as other,
        ):
            await other.request("PURGE", "/")
        context.detach(token)

    first, second, _ = await spans_of(reconcile)
    for span, headers in zip([first, second], heard, strict=True):
        ids = span.context
        assert headers["traceparent"].startswith(f"00-{ids.trace_id:032x}-{ids.span_id:016x}-")
        assert "baggage" not in headers
    assert "http.request.resend_count" not in first.attributes
    assert second.attributes["http.request.resend_count"] == 1
    assert (second.name, second.attributes["http.request.method"]) == ("HTTP", "_OTHER")


async def test_a_request_with_no_answer_is_an_error(spans_of, plane):
    async def hang_up(request):
        request.transport.abort()
        return web.Response()

    async def reconcile(config, ctx):
        async with (
            listening("test", "127.0.0.1:0", [web.post("/", hang_up)], 1) as address,
            Client.connect(kubeconfig=plane.kubeconfig, server=f"http://{address}") as other,
        ):
            with suppress(TransportError):
                await other.request("POST", "/")

    request, root = await spans_of(reconcile)
    assert request.attributes["error.type"].endswith(".ConnectionLost")
    assert "http.response.status_code" not in request.attributes
    assert root.status.status_code == StatusCode.UNSET


@pytest.mark.parametrize(
    ("error", "result", "error_type"),
    [
        (Deferred(), "deferred", None),
        (ValueError(), "error", "ValueError"),
        (KeyError(), "success", None),
        (None, "error", "pyinformer.runtime.controller.errors.ReconcileTimeout"),
    ],
)
async def test_results(spans_of, error, result, error_type):
    @asynccontextmanager
    async def around(attempt):
        with suppress(KeyError):
            yield

    async def reconcile(config, ctx):
        raise error or await asyncio.Future()

    (root,) = await spans_of(reconcile, around, timeout=0.01)
    assert root.attributes["pyinformer.result"] == result
    assert root.attributes.get("error.type") == error_type


async def test_a_task_that_outlives_its_reconcile_adds_no_spans(spans_of, provider, client):
    ended, tasks = asyncio.Event(), []

    async def later():
        await ended.wait()
        await client.request("GET", "/version")

    async def reconcile(config, ctx):
        tasks.append(asyncio.create_task(later()))

    await spans_of(reconcile)
    ended.set()
    await tasks[0]
    assert [span.name for span in provider.spans()] == ["reconcile configmap"]


async def test_opentelemetry_is_not_imported_unasked():
    program = "import sys, pyinformer.cli.main; pyinformer.Manager('m'); print(*sys.modules)"
    modules = (await finish(sys.executable, "-c", program)).out
    assert "pyinformer.client.http.transport" in modules
    assert "opentelemetry" not in modules
