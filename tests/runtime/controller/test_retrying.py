"""RetryAfter, ctx.retries, every=, report_errors= and field_changed."""

import asyncio

import pytest

from pyinformer import Client, Manager, PermanentError, RetryAfter, field_changed
from pyinformer.api import Unstructured
from pyinformer.api.core.v1 import Event, Pod, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from waiting import consistently, eventually

pytestmark = pytest.mark.usefixtures("mode")


async def test_retries_counts_failures_in_a_row_and_a_wait_has_no_traceback(
    client, kind, create_widget, caplog
):
    manager, counts = Manager("test"), []
    script = [RetryAfter(0.01, "it is starting"), ValueError("no"), None, RetryAfter(0), None]

    @manager.controller(kind, every=0.05)
    async def reconcile(widget, ctx):
        counts.append(ctx.retries)
        if script and (error := script.pop(0)):
            raise error

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: len(counts) > 6)
    assert counts[:7] == [0, 1, 2, 0, 1, 0, 0]
    assert caplog.records[0].getMessage().endswith("retrying in 0.01 s: it is starting")
    assert [bool(record.exc_info) for record in caplog.records] == [False, True, False]


@pytest.mark.parametrize("error", [RetryAfter(3600), PermanentError("no")], ids=repr)
async def test_no_timer_cuts_a_wait_short_but_a_change_does(client, kind, create_widget, error):
    manager, runs = Manager("test"), []

    @manager.controller(kind, every=0.01)
    async def reconcile(widget, ctx):
        runs.append(widget.spec.colour)
        ctx.requeue_after(0.01)
        if len(runs) > 1:
            raise error

    widget = await create_widget()
    async with manager.running(client):
        await eventually(lambda: len(runs) == 2)
        await consistently(lambda: len(runs) == 2, 0.3)
        await client.replace(widget.merge({"spec": {"colour": "blue"}}))
        await eventually(lambda: runs == ["red", "red", "blue"])


async def test_failures_show_on_the_object_with_no_secret(client, kind, create_widget, namespace):
    manager = Manager("test")

    @manager.controller(kind, report_errors=True, max_retries=0, timeout=5)
    async def reconcile(widget, ctx):
        if widget.name == "invalid":
            metadata = ObjectMeta(name="s", namespace=namespace, labels={"a": "hunter2!"})
            await ctx.client.create(Secret(metadata=metadata))
        raise {"bug": OSError("postgres://u:hunter2@db"), "spec": PermanentError("too big")}[
            widget.name
        ]

    async def reported():
        events = await client.list(Event, namespace=namespace)
        assert {(e.involved_object.name, e.type, e.reason, e.message) for e in events} == {
            (name, "Warning", "ReconcileFailed", message) for name, message in expected.items()
        }

    expected = {
        "bug": "OSError; see the operator's log",
        "spec": "too big",
        "invalid": "the API server answered 422 Invalid for Secret s, at metadata.labels; "
        "see the operator's log",
    }
    for name in expected:
        await create_widget(name)
    async with manager.running(client):
        await eventually(reported)


async def test_a_missing_permission_is_quoted_in_full(
    plane, client, kind, create_widget, namespace
):
    manager = Manager("test")
    kubeconfig = await asyncio.to_thread(plane.kubeconfig_for, "nobody")
    async with Client.connect(kubeconfig=kubeconfig) as nobody:

        @manager.controller(kind, report_errors=True, max_retries=0)
        async def reconcile(widget, ctx):
            await nobody.get(Secret, "s", namespace=namespace)

        await create_widget()
        async with manager.running(client):
            (event,) = await eventually(lambda: client.list(Event, namespace=namespace))
    assert 'User "nobody" cannot get resource "secrets"' in event.message


POD = {
    "metadata": {"labels": {"a.io/b": "1"}},
    "spec": {"containers": [{"name": "c", "image": "1"}]},
}


@pytest.mark.parametrize("kind", [Pod, Unstructured.of("v1", "Pod")], ids=["typed", "schemaless"])
@pytest.mark.parametrize(
    ("path", "change", "passes"),
    [
        ("spec.nodeName", {"spec": {"nodeName": "n"}}, True),
        ("spec.nodeName", {"status": {"phase": "Running"}}, False),
        ("spec", {"spec": {"nodeName": "n"}}, True),
        ("metadata.labels[a.io/b]", {"metadata": {"labels": {"a.io/b": None}}}, True),
        ("metadata.labels[a.io/b]", {"metadata": {"labels": {"c": "1"}}}, False),
        ("spec.containers[0].image", {"spec": {"containers": [{"name": "c", "image": "2"}]}}, True),
        (
            "spec.containers[1].image",
            {"spec": {"containers": [{"name": "c", "image": "2"}]}},
            False,
        ),
        ("spec.affinity.nodeAffinity", {"spec": {"nodeName": "n"}}, False),
    ],
)
def test_field_changed(kind, path, change, passes):
    old, when = kind.from_dict(POD), field_changed("metadata.name", path)
    assert (when(old, old.merge(change)), when(None, old), when(old, None)) == (passes, True, True)


def test_field_changed_names_a_mistake():
    pod = Pod.from_dict(POD)
    assert field_changed("spec.node_name")(pod, pod.merge({"spec": {"nodeName": "n"}}))
    with pytest.raises(AttributeError, match="nodeNmae"):
        field_changed("spec.nodeNmae")(pod, pod)
    for path in "", "spec..size", "spec.[a", ".spec":
        with pytest.raises(ValueError, match="is not a path"):
            field_changed(path)


def test_an_unknown_option_is_refused_with_a_hint(absent_kind):
    async def reconcile(widget, ctx): ...

    with pytest.raises(TypeError, match="'evry'; did you mean 'every'"):
        Manager("test").controller(absent_kind, evry=5)(reconcile)
