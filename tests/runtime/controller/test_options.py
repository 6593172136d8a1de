"""Predicates, failures that are special, conditions, create-if-absent and limited caches."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from objects import config_map, fresh_group, install_crd
from pyinformer import CustomResource, Manager, Model, PermanentError
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod
from pyinformer.api.meta.v1 import Condition, ObjectMeta
from pyinformer.runtime import (
    CacheFilter,
    Owned,
    Permission,
    generation_changed,
    labels_changed,
    labels_match,
)
from waiting import consistently, eventually


def state(generation=None, **labels):
    return Pod(metadata=ObjectMeta(generation=generation, labels=labels))


@pytest.mark.parametrize(
    ("predicate", "old", "new", "passes"),
    [
        (generation_changed, None, state(1), True),
        (generation_changed, state(1), None, True),
        (generation_changed, state(1), state(2), True),
        (generation_changed, state(1), state(1, a="b"), False),
        (generation_changed, state(), state(), True),
        (generation_changed, state(2), state(2).replace(spec={"hostname": "restored"}), True),
        (labels_changed, state(1), state(2), False),
        (labels_changed, state(a="b"), state(a="c"), True),
        (labels_changed, state(), None, True),
        (labels_match("a=b"), None, state(a="b"), True),
        (labels_match("a=b"), state(a="b"), state(), True),
        (labels_match("a=b"), state(a="c"), state(), False),
        (labels_match("a=b"), state(), None, False),
    ],
)
def test_predicates(predicate, old, new, passes):
    assert predicate(old, new) is passes


async def test_an_owned_kind_has_its_own_predicate(client, kind, create_widget, namespace):
    widget, manager, seen = await create_widget(), Manager("test"), []
    child = await client.create(with_owner(config_map("child", namespace), widget))

    @manager.controller(kind, owns=[Owned(ConfigMap, when=labels_changed)])
    async def reconcile(widget, ctx):
        seen.append(ctx.caches[ConfigMap].get(child.key).metadata.labels)

    async with manager.running(client):
        await eventually(lambda: seen)
        child = await client.replace(child.replace(data={"a": "b"}))
        await consistently(lambda: len(seen) == 1)
        await client.replace(child.merge({"metadata": {"labels": {"a": "b"}}}))
        await eventually(lambda: seen == [{}, {"a": "b"}])


async def test_a_permanent_error_waits_for_a_change(client, kind, create_widget, caplog):
    widget, manager, tries = await create_widget(), Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        tries.append(widget.spec.colour)
        raise PermanentError("no such colour")

    async with manager.running(client):
        await eventually(lambda: tries)
        await consistently(lambda: tries == ["red"], 0.3)
        await client.replace(widget.merge({"spec": {"colour": "blue"}}))
        await eventually(lambda: tries == ["red", "blue"])
    assert "giving up until it changes: no such colour" in caplog.text
    assert "Traceback" not in caplog.text


async def test_a_slow_reconcile_is_cancelled_and_retried(client, kind, create_widget, caplog):
    await create_widget()
    manager, tries = Manager("test"), []

    @manager.controller(kind, timeout=0.05, workers=1)
    async def reconcile(widget, ctx):
        tries.append(ctx.key)
        if len(tries) == 1:
            await asyncio.Event().wait()
        if len(tries) == 2:
            raise TimeoutError("one of its own")

    async with manager.running(client):
        await eventually(lambda: len(tries) == 3)
    assert "retrying: it took over 0.05 s" in caplog.text
    assert "retrying: one of its own" in caplog.text
    name = "controller_runtime_reconcile_timeouts_total"
    assert manager.metrics.get_sample_value(name, {"controller": "widget"}) == 1


@pytest.mark.parametrize("owns", [[ConfigMap], []], ids=["cached", "uncached"])
async def test_create_if_absent_never_overwrites(proxy, proxied, kind, create_widget, owns):
    widget, manager, results = await create_widget(), Manager("test"), []

    @manager.controller(kind, owns=owns)
    async def reconcile(widget, ctx):
        wanted = config_map("once", None, password=f"try-{len(results)}")
        results.append(await ctx.create_if_absent(wanted, owner=widget))
        if len(results) < 3:
            ctx.requeue_after(0)

    async with manager.running(proxied):
        await eventually(lambda: len(results) >= 3)
    assert {(r.data["password"], r.controller_ref.uid) for r in results} == {("try-0", widget.uid)}
    assert sum(request.method == "POST" for request in proxy.requests) == 1


class Report(Model):
    conditions: tuple[Condition, ...] = ()


async def test_conditions_are_dated_and_written_only_on_a_change(client, proxy, proxied, namespace):
    class Widget(CustomResource[dict[str, str], Report], group=fresh_group(), version="v1"): ...

    await install_crd(client, Widget.resource_type.group)
    now = start = datetime(2030, 1, 1, tzinfo=UTC)
    manager, seen = Manager("test", clock=lambda: now), []

    @manager.controller(Widget)
    async def reconcile(widget, ctx):
        ready = Condition(type="Ready", status=widget.spec["ready"], reason="Asked")
        seen.append((await ctx.set_status(widget, Report(conditions=[ready]))).status.conditions[0])

    async def after(**spec):
        nonlocal now
        now += timedelta(hours=1)
        changed = await client.patch(Widget, "w", {"spec": spec}, namespace=namespace)
        generation = changed.metadata.generation
        await eventually(lambda: seen[-1].observed_generation == generation)
        return (seen[-1].last_transition_time - start) / timedelta(hours=1)

    metadata = ObjectMeta(name="w", namespace=namespace)
    await client.create(Widget(metadata=metadata, spec={"ready": "False"}))
    async with manager.running(proxied):
        await eventually(lambda: len(seen) == 2)
        assert (await after(other="x"), await after(ready="True")) == (0, 2)
    assert seen[-1].to_dict()["message"] == ""
    assert sum(request.method == "PUT" for request in proxy.requests) == 3


async def test_caches_are_limited_by_namespace_and_selector(client, kind, create_widget, namespace):
    await create_widget()
    await client.create(kind(metadata=ObjectMeta(name="elsewhere", namespace="default")))
    await client.create(config_map("in", namespace, {"mine": "yes"}))
    await client.create(config_map("out", namespace))
    filters = [CacheFilter(ConfigMap, selector="mine")]
    manager, seen = Manager("test", namespace=namespace, caches=filters), []

    @manager.controller(kind, reads=[ConfigMap, Namespace])
    async def reconcile(widget, ctx):
        seen.append((widget.name, ctx.caches[ConfigMap].keys(), "default" in ctx.caches[Namespace]))

    async with manager.running(client):
        await eventually(lambda: seen)
        await consistently(lambda: seen == [("w", [f"{namespace}/in"], True)])


def test_mistakes_in_filters_are_named():
    with pytest.raises(ValueError, match="selector"):
        CacheFilter(ConfigMap, selector="a b c")
    with pytest.raises(ValueError, match="one CacheFilter for each"):
        Manager("test", caches=[CacheFilter(Pod), CacheFilter(Pod, namespace="a")])


def test_an_empty_namespace_does_not_mean_all():
    with pytest.raises(ValueError, match="the namespace is empty"):
        CacheFilter(ConfigMap, namespace="")
    with pytest.raises(ValueError, match="the namespace is empty"):
        Permission(ConfigMap, ["get"], namespace="")


async def test_webhooks_without_a_certificate_keep_the_manager_unready(client):
    manager = Manager("test")

    @manager.validating(ConfigMap)
    async def check(config, admission): ...

    async with manager.running(client):
        await manager.wait_for_sync(30)
        (problem,) = manager.problems()
    assert "--webhook-certificates" in problem
