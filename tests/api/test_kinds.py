import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from objects import config_map, fresh_group, install_crd, pod
from pyinformer import CustomResource, Model, SharedInformerFactory
from pyinformer.api import DecodeError, PartialObjectMetadata, ResourceType, Unstructured
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod
from pyinformer.api.meta.v1 import ObjectMeta, Status
from pyinformer.api.wire import decoder_for


class WebSpec(Model):
    image: str
    replicas: int = 1


class WebStatus(Model):
    ready_replicas: int = 0


class Web(CustomResource[WebSpec, WebStatus], group="example.com", version="v1"): ...


class Note(CustomResource[None, None], group="example.com", version="v1", plural="notes"):
    text: str = ""


def test_shortcuts_into_the_metadata():
    assert (pod("a", "ns").key, Namespace(metadata=ObjectMeta(name="ns")).key) == ("ns/a", "ns")
    renamed = pod("a").replace(metadata=ObjectMeta(name="b", uid="u", resource_version="7"))
    assert (renamed.key, renamed.uid, renamed.resource_version) == ("b", "u", "7")
    assert repr(renamed) == "<Pod b at 7>"


def test_the_class_gives_and_guards_the_kind():
    assert Pod().to_dict() == {"apiVersion": "v1", "kind": "Pod"}
    with pytest.raises(DecodeError, match="expected kind 'Pod', got 'ConfigMap'"):
        Pod.from_dict(config_map("a").to_dict())
    with pytest.raises(DecodeError, match=r"Pod\.metadata is malformed"):
        Pod.from_dict({"metadata": {"name": 5}})


def test_custom_resources_are_typed():
    web = Web(metadata=ObjectMeta(name="w"), spec=WebSpec(image="i"))
    assert Web.resource_type == ResourceType("example.com", "v1", "Web")
    assert (web.spec.replicas, web.status) == (1, WebStatus())
    assert web.to_dict() == {
        "apiVersion": "example.com/v1",
        "kind": "Web",
        "metadata": {"name": "w"},
        "spec": {"image": "i"},
    }
    assert (Note(text="hi").text, Note().spec, Note.resource_type.plural) == ("hi", None, "notes")


def test_a_subclass_keeps_the_fields_and_may_be_another_version():
    class Web2(Web, group="example.com", version="v2", kind="Web"): ...

    assert Web2.from_dict({"spec": {"image": "i"}}).spec == WebSpec(image="i")
    with pytest.raises(TypeError, match="needs a version"):

        class Broken(CustomResource[None, None], group="example.com"): ...


def test_unstructured_takes_any_kind():
    manifest = {"apiVersion": "a.io/v1", "kind": "W", "metadata": {"name": "w"}, "x": {"y": [1]}}
    obj = Unstructured.from_dict(manifest)
    assert type(obj) is Unstructured.of("a.io/v1", "W")
    assert (obj.name, obj["x"]["y"], obj.get("z", 3), "x" in obj) == ("w", (1,), 3, True)
    assert (obj["kind"], obj["apiVersion"]) == ("W", "a.io/v1")
    assert obj.to_dict() == manifest
    assert obj.replace(x=None, z=0).to_dict().keys() == {"apiVersion", "kind", "metadata", "z"}
    assert pickle.loads(pickle.dumps(obj)) == obj
    with pytest.raises(DecodeError, match="needs an apiVersion and a kind"):
        Unstructured.from_dict({"metadata": {}})


def test_metadata_only_objects_drop_the_rest():
    partial = PartialObjectMetadata.of(Pod).from_dict(pod("a").to_dict())
    assert partial.to_dict().keys() == {"apiVersion", "kind", "metadata"}
    assert pickle.loads(pickle.dumps(partial)).key == "default/a"


@pytest.mark.parametrize("top", [{}, {"future": 1}])
@pytest.mark.parametrize("inner", [{}, {"future": 1}])
def test_the_fast_and_the_slow_decoder_agree(top, inner):
    metadata = {"name": "a", "namespace": "n", "uid": "u", "resourceVersion": "3", **inner}
    wire = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"x": 0}, **top}
    full = {**wire, "metadata": {**metadata, "managedFields": [{"manager": "m"}]}}
    line = bytearray(json.dumps({"type": "ADDED", "object": full}).encode())
    _, kept = decoder_for(Pod, managed_fields=True).event(line)
    event, stripped = decoder_for(Pod).event(line)
    line.clear()  # This raises if a result still points into the buffer.
    assert (event, stripped.to_dict(), kept.to_dict()) == ("ADDED", wire, full)
    assert (stripped.key, stripped.uid, stripped.resource_version) == ("n/a", "u", "3")


def test_an_error_event_holds_a_status():
    line = b'{"type":"ERROR","object":{"kind":"Status","metadata":{},"code":410}}'
    event, status = decoder_for(Pod).event(line)
    assert (event, type(status), status.code) == ("ERROR", Status, 410)


async def test_unknown_fields_survive_read_modify_write_on_the_server(client, namespace):
    group = fresh_group()
    await install_crd(client, group, "Web", "webs")

    class Old(CustomResource[WebSpec, WebStatus], group=group, version="v1", kind="Web"): ...

    spec = {"image": "a", "newer": {"zero": 0, "list": []}}
    metadata = {"name": "w", "namespace": namespace}
    await client.create(Old.from_dict({"metadata": metadata, "spec": spec, "top": True}))
    read = await client.get(Old, "w", namespace=namespace)
    written = (await client.replace(read.replace(spec=read.spec.replace(image="b")))).to_dict()
    assert (written["spec"], written["top"]) == ({**spec, "image": "b"}, True)


async def test_writing_an_object_back_changes_nothing(client, namespace):
    binary = ConfigMap(metadata=ObjectMeta(name="c", namespace=namespace), binary_data={"k": b"\0"})
    for obj in pod("p", namespace), binary:
        created = await client.create(obj)
        assert (await client.replace(created)).resource_version == created.resource_version


async def test_a_very_deep_object_stops_neither_list_nor_watch(client, namespace):
    group = fresh_group()
    await install_crd(client, group, "Web", "webs")

    class Deep(CustomResource[WebSpec, WebStatus], group=group, version="v1", kind="Web"): ...

    nest = "[" * 5000 + '"]\\"{"' + "]" * 5000

    async def create(name):
        spec = WebSpec.from_json(f'{{"image": "i", "nest": {nest}}}')
        return await client.create(Deep(metadata={"name": name, "namespace": namespace}, spec=spec))

    await create("listed")
    async with SharedInformerFactory(client) as informers:
        informer = informers.informer(Deep)
        await informer.wait_for_sync(60)
        await informer.wait_for((await create("watched")).key, bool)
        kept = [(obj.spec.image, nest.encode() in obj.to_json()) for obj in informer.store.list()]
    assert kept == [("i", True)] * 2


tricky_text = st.text('"]}[{,\\:0x', max_size=6) | st.just(',"managedFields":[')
tricky_json = st.recursive(
    tricky_text | st.just(0),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(tricky_text | st.just("managedFields"), inner, max_size=3)
    ),
    max_leaves=6,
)
entries = st.lists(st.dictionaries(tricky_text, tricky_json, max_size=2), min_size=1, max_size=2)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.none() | entries, entries, tricky_text, st.booleans())
def test_skipping_managed_fields_never_touches_anything_else(managed, decoy, note, spec_first):
    metadata = {"name": "a", "annotations": {"note": note}}
    sections = [("metadata", metadata), ("spec", {"x": 0, "managedFields": decoy})]
    wire = {"kind": "Pod", "apiVersion": "v1", **dict(sections[:: -1 if spec_first else 1])}
    sent = {**wire, "metadata": {**metadata, "managedFields": managed}} if managed else wire
    line = json.dumps({"type": "ADDED", "object": sent}, separators=(",", ":")).encode()
    for padding in b"", b" " * 5000:  # Only a long event has its managedFields cut out.
        assert decoder_for(Pod).event(line + padding)[1].to_dict() == wire
