import logging

import pytest

from histories import History
from informing import agrees, synced, warnings_in
from objects import fresh_group, install_crd
from pyinformer import CustomResource, Model, SharedInformerFactory
from pyinformer.api import DecodeError, Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cache import SyncTimeout
from waiting import eventually


class WidgetSpec(Model):
    colour: str = ""


@pytest.fixture
def group():
    return fresh_group()


@pytest.fixture
def widget(group, namespace):
    def widget(name, **members):
        head = {"apiVersion": f"{group}/v1", "kind": "Widget"}
        metadata = {"name": name, "namespace": namespace}
        return Unstructured.from_dict({**head, "metadata": metadata, **members})

    return widget


async def test_a_schemaless_informer_keeps_every_member(client, namespace, group, widget):
    await install_crd(client, group)
    await client.create(widget("listed", spec={"size": 1}, extra=[1]))
    async with synced(client, Unstructured.of(f"{group}/v1", "Widget"), namespace) as informer:
        await client.create(widget("watched", spec={"size": 2}, extra=[2]))
        await agrees(informer, client)
    found = [(obj["spec"]["size"], obj["extra"]) for obj in informer.store.list()]
    assert found == [(1, (1,)), (2, (2,))]


async def test_one_malformed_object_is_reported_and_the_rest_work(
    client, namespace, group, widget, caplog
):
    class Widget(CustomResource[WidgetSpec, None], group=group, version="v1"): ...

    await install_crd(client, group)
    await client.create(widget("bad", spec={"colour": ["red"]}))
    await client.create(widget("listed", spec={"colour": "red"}))
    async with synced(client, Widget, namespace) as informer:
        colours = []
        informer.add_index("colour", lambda obj: [obj.spec.colour])
        informer.add_handler(on_add=lambda obj: colours.append(obj.spec.colour))
        await client.create(widget("worse", spec="red"))
        await client.create(widget("watched", spec={"colour": "red"}))
        await agrees(informer, client)
        assert (colours, informer.problem) == (["red", "red"], None)
        assert [obj.name for obj in informer.store.by_index("colour", "red")] == [
            "listed",
            "watched",
        ]
        with pytest.raises(DecodeError, match="colour"):
            _ = informer.store.get(f"{namespace}/bad").spec.colour
        assert sum(f"{namespace}/bad" in message for message in warnings_in(caplog)) == 2
        await client.patch(Widget, "bad", {"spec": {"colour": "blue"}}, namespace=namespace)
        await eventually(lambda: informer.store.by_index("colour", "blue"))


@pytest.mark.parametrize("plural", ["widgets", "widgetries"])
async def test_an_informer_outlives_its_crd(
    client, proxied, namespace, group, widget, caplog, monkeypatch, plural
):
    monkeypatch.setattr("pyinformer.cache.retries._LONGEST_BACKOFF", 0.1)
    caplog.set_level(logging.DEBUG, "pyinformer.cache")
    kind = Unstructured.of(f"{group}/v1", "Widget")
    crd = await install_crd(client, group)
    await client.create(widget("a"))

    def set_finalizers(crd, names):
        return client.patch(type(crd), crd.name, {"metadata": {"finalizers": names}})

    async def has_only_our_finalizer(crd):
        return len((await client.get(type(crd), crd.name)).metadata.finalizers) == 1

    async with synced(proxied, kind, namespace) as informer:
        history = History(informer)
        # The server may end the watch before it has sent the deletions, so the CRD waits for them.
        await set_finalizers(crd, ["example.com/wait"])
        await client.delete(CustomResourceDefinition, crd.name)
        await eventually(lambda: len(informer.store) == 0)
        await eventually(lambda: has_only_our_finalizer(crd))
        await set_finalizers(crd, [])
        await eventually(lambda: "is its CRD installed?" in (informer.problem or ""))
        await eventually(lambda: caplog.text.count("is its CRD installed?") >= 10)
        assert len(informer.store) == 0
        await install_crd(client, group, plural=plural)
        client.transport.kinds.clear()
        await client.create(widget("a"))
        await agrees(informer, client, history)
        await eventually(lambda: informer.problem is None)
    assert history.heard == [("add", "a"), ("delete", "a"), ("add", "a")]
    assert sum("is its CRD installed?" in message for message in warnings_in(caplog)) == 1


async def test_a_released_informer_stops_asking_for_a_missing_kind(client, proxied, group, widget):
    kind = Unstructured.of(f"{group}/v1", "Widget")
    async with SharedInformerFactory(proxied) as factory:
        first = factory.informer(kind)
        await eventually(lambda: "is its CRD installed?" in first.problem)
        with pytest.raises(SyncTimeout, match="is its CRD installed"):
            await factory.wait_for_sync(0)
        factory.release(first)
        await install_crd(client, group)
        created = await client.create(widget("a"))
        second = factory.informer(kind)
        await factory.wait_for_sync(30)
        assert (first.has_synced, second.store.list(), factory.problems()) == (False, [created], [])
