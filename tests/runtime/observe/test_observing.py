"""Health, metrics, logs and the trace."""

import asyncio
import json
import logging
from datetime import UTC, datetime

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from commands import PYINFORMER, finish
from objects import config_map, install_crd
from pyinformer import Manager, PermanentError
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.cli.log_formats import JsonFormatter, TextFormatter
from pyinformer.client.writes import Write
from pyinformer.runtime import ReconcileFilter, Serving
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.observe import trace
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.trace import Request
from waiting import eventually

SERVING = Serving(health="127.0.0.1:0", trace="127.0.0.1:0")


async def get(manager, path, server="health", **options):
    url = f"http://{manager.addresses[server]}{path}"
    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        return response.status, await response.text()


async def explain(manager, *arguments):
    done = await finish(*PYINFORMER, "explain", *arguments, "--address", manager.addresses["trace"])
    return done.code, done.out + done.err


async def traced(manager, kind, name, **query):
    status, text = await get(
        manager, "/debug/trace", "trace", params={"kind": kind, "name": name, **query}
    )
    assert status == 200, text
    return json.loads(text)


async def test_readiness_names_the_stuck_informer_and_liveness_a_stop(client, absent_kind):
    manager, may_fail = Manager("test"), asyncio.Event()

    @manager.task(reads=[absent_kind])
    async def work(ctx):
        await may_fail.wait()
        raise ZeroDivisionError

    async def probes():
        return await get(manager, "/healthz"), await get(manager, "/readyz")

    async def scenario():
        await eventually(lambda: "CRD" in manager.problems()[0])
        live, (status, reason) = await probes()
        assert (live, status) == ((200, "ok\n"), 503)
        assert reason.startswith(f"{absent_kind.resource_type}: the server does not serve")
        await install_crd(client, absent_kind.resource_type.group)
        await manager.wait_for_sync(60)
        assert await probes() == ((200, "ok\n"),) * 2
        may_fail.set()
        await eventually(manager.problems)
        assert await probes() == ((503, "stopped by ZeroDivisionError; see the log\n"),) * 2

    with pytest.raises(ZeroDivisionError):
        async with manager.running(client, serving=SERVING):
            await scenario()


async def test_metrics_have_the_names_that_dashboards_know(client, kind, create_widget):
    await create_widget()
    manager, outcomes = Manager("test"), ["requeue", RuntimeError(), PermanentError()]

    @manager.controller(kind, workers=3)
    async def reconcile(widget, ctx):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        ctx.requeue_after(0.01)

    async with manager.running(client, serving=SERVING):
        await eventually(lambda: not outcomes)
        _, text = await get(manager, "/metrics")
    samples = {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    by, queue = ("controller", "widget"), ("name", "widget")
    expected = {
        ("controller_runtime_reconcile_total", by, ("result", "requeue_after")): 1,
        ("controller_runtime_reconcile_total", by, ("result", "error")): 2,
        ("controller_runtime_reconcile_total", by, ("result", "success")): 0,
        ("controller_runtime_reconcile_errors_total", by): 2,
        ("controller_runtime_terminal_reconcile_errors_total", by): 1,
        ("controller_runtime_reconcile_time_seconds_bucket", by, ("le", "+Inf")): 3,
        ("controller_runtime_max_concurrent_reconciles", by): 3,
        ("controller_runtime_active_workers", by): 0,
        ("workqueue_adds_total", by, queue): 3,
        ("workqueue_retries_total", by, queue): 2,
        ("workqueue_depth", by, queue): 0,
        ("workqueue_queue_duration_seconds_count", by, queue): 3,
        ("workqueue_work_duration_seconds_count", by, queue): 3,
    }
    assert {key: samples.get(key) for key in expected} == expected
    host = "host", client.server.removeprefix("https://")
    assert samples["rest_client_requests_total", ("code", "200"), host, ("method", "GET")] >= 1
    assert any(name == "python_info" for name, *_ in samples)


@pytest.mark.looptime
async def test_the_queue_times_waiting_and_unfinished_work():
    metrics = Metrics()
    queue = MeteredQueue("q", "c", metrics, None)

    def value(name):
        labels = {"name": "q", "controller": "c"}
        return metrics.registry.get_sample_value(f"workqueue_{name}", labels)

    for key in "aabc":
        queue.add(key)
    for _ in range(2):
        await asyncio.sleep(1)
        await queue.get()
    await asyncio.sleep(4)
    assert (value("adds_total"), value("depth"), value("queue_duration_seconds_sum")) == (3, 1, 3)
    assert value("unfinished_work_seconds") == 9
    assert value("longest_running_processor_seconds") == 5
    queue.done("a")
    assert (value("work_duration_seconds_sum"), value("unfinished_work_seconds")) == (5, 4)


async def test_every_loggers_lines_carry_the_controller_and_key(
    client, kind, create_widget, caplog
):
    widget, manager = await create_widget(), Manager("test")
    caplog.handler.addFilter(own := ReconcileFilter())

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        ctx.log.warning("ours\n", extra={"size": 3})
        await asyncio.to_thread(logging.getLogger("driver").warning, "theirs")

    async with manager.running(client):
        await eventually(lambda: len(caplog.records) == 2)
    caplog.handler.removeFilter(own)
    ours, theirs = (json.loads(JsonFormatter().format(record)) for record in caplog.records)
    common = {"controller": "widget", "key": widget.key, "level": "warning"}
    assert ours.items() >= {**common, "message": "ours\n", "size": 3}.items()
    assert theirs.items() >= {**common, "message": "theirs", "logger": "driver"}.items()
    assert [TextFormatter().format(record).split(" WARNING ")[1] for record in caplog.records] == [
        rf"pyinformer.controller.widget: {widget.key}: ours\n",
        f"driver in widget: {widget.key}: theirs",
    ]


async def test_explain_tells_what_set_off_each_reconcile_and_what_it_wrote(
    client, kind, create_widget, namespace
):
    manager, runs = Manager("test", namespace=namespace), []

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        runs.append(ctx.key)
        if len(runs) == 1:
            secret = Secret(metadata=ObjectMeta(generate_name="s-"), string_data={"k": "hunter2"})
            await ctx.client.create(secret.merge({"metadata": {"namespace": namespace}}))
            raise ValueError("hunter2")
        await ctx.apply(config_map("child", namespace), owner=widget)

    async def has_three():
        return len(await traced(manager, "widget", "w")) == 3

    async with manager.running(client, serving=SERVING):
        await manager.wait_for_sync(30)
        key, child = (await create_widget()).key, f"{namespace}/child"
        await eventually(has_three)
        first, second, third = entries = await traced(manager, "Widget", "w", namespace=namespace)
        assert first["triggers"] == [f"Widget {key} created"]
        assert first["writes"][0].startswith(f"create Secret {namespace}/s-")
        assert first["result"] == "failed, retrying: ValueError; see the log"
        assert (second["triggers"], second["writes"]) == (["retry"], [f"patch ConfigMap {child}"])
        assert (third["triggers"], third["writes"]) == ([f"ConfigMap {child} created"], [])
        assert "hunter2" not in str(entries)
        assert await traced(manager, "widget", "w", namespace="default") == []

        code, text = await explain(manager, "cm/child")
        assert (code, text.count(f"Widget {key}, by the controller widget")) == (0, 2)
        assert f"  write    patch ConfigMap {child}\n  result   done\n" in text
        code, text = await explain(manager, "confgmap/child")
        assert (code, text.endswith("did you mean 'configmap'?\n")) == (1, True)


async def test_a_controller_that_keeps_triggering_itself_is_reported(
    client, kind, create_widget, namespace, caplog
):
    await create_widget("restless")
    await create_widget("busy")
    manager, made = Manager("test", namespace=namespace), []

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        if widget.name == "restless" and widget.status.seen < 30:
            await ctx.set_status(widget, {"seen": widget.status.seen + 1})
        elif widget.name == "busy" and len(made) < 30:  # One child after another is progress.
            child = config_map(f"c{len(made)}", namespace)
            made.append(await ctx.create_if_absent(child, owner=widget))

    async def looping():
        return any(entry["looping"] for entry in await traced(manager, "widget", "restless"))

    async with manager.running(client, serving=SERVING):
        await eventually(looping)
        await eventually(lambda: len(made) == 30)
    (warning,) = (message for message in caplog.messages if "triggering itself" in message)
    assert f"replace Widget {namespace}/restless (status)" in warning


def test_the_trace_is_bounded():
    kept = trace.Trace("c", ConfigMap.resource_type)
    writes = [Write("delete", ConfigMap.resource_type, "a", "b")] * 25
    for key in [*range(trace.MAX_KEYS + 5), *[0] * 15]:
        entry = trace.TraceEntry(kept.kind, str(key), datetime.now(UTC), Request(0), 0, "x" * 999)
        kept.add(str(key), entry, writes)
    assert len(list(kept)) == trace.MAX_KEYS - 1 + trace.MAX_RECONCILES_PER_KEY
    assert (len(entry.writes), entry.more_writes, len(entry.result)) == (20, 5, 300)


async def test_the_trace_is_for_loopback_alone(client):
    for address in ":8082", "0.0.0.0:8082", "[::]:8082", "localhost.example.com:8082":
        with pytest.raises(ValueError, match="no authentication"):
            Serving(trace=address)
    manager = Manager("test")
    async with manager.running(client, serving=SERVING):
        assert (await get(manager, "/debug/trace"))[0] == 404
        assert (await get(manager, "/debug/trace", "trace"))[0] == 400
        rebound = {"Host": "example.com"}
        assert (await get(manager, "/debug/trace", "trace", headers=rebound))[0] == 403


async def test_an_address_in_use_is_named(client):
    first = Manager("test")
    async with first.running(client, serving=SERVING):
        taken = Serving(health=first.addresses["health"])
        with pytest.raises(OSError, match=f"health on {taken.health}: Address already in use"):
            await Manager("second").run(client, serving=taken)
