"""Whatever JSON the server would store is read and written back unchanged, or fails alone."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyinformer import SharedInformerFactory
from pyinformer.api import DecodeError, Selector, Unstructured
from pyinformer.api.core.v1 import ConfigMap, Pod
from pyinformer.api.meta.v1 import Condition, LabelSelector
from pyinformer.api.resource.v1 import ResourceClaimTemplate
from pyinformer.api.wire import decoder_for
from pyinformer.client import reading
from releases import since
from waiting import eventually

EARLIEST, LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
PIECES = [
    *rb"\ud800 \uDBFF \udc00 \ud83d\ude00 \\ \\ud800 \" \u0000 \n [ ] { } , : ud800".split(),
    b',\\"managedFields\\":[',
    b"\xff",
    b"\xed\xa0\x80",
    "é\u2028".encode(),
]
NUMBERS = b"0 -0 -0.0e-0 1.0 1E+2 1e999 1e-999 0.10000000000000000001 true null".split()
strings = st.lists(st.sampled_from(PIECES), max_size=5).map(lambda p: b'"%b"' % b"".join(p))
scalars = strings | st.sampled_from([*NUMBERS, b"9" * 400])


def nested(value, depth, in_objects):
    opening, closing = (b'{"a":', b"}") if in_objects else (b"[", b"]")
    return opening * depth + value + closing * depth


def containers(values):
    members = st.lists(st.tuples(strings, values).map(b":".join), max_size=3)
    return (
        st.lists(values, max_size=3).map(lambda items: b"[%b]" % b",".join(items))
        | members.map(lambda items: b"{%b}" % b",".join(items))
        | st.builds(nested, values, st.sampled_from([17, 1100]), st.booleans())
    )


values = st.recursive(scalars, containers, max_leaves=8)


def template(name, value, managed=b"{}"):
    opaque = b'{"driver":"example.com","parameters":{"a":%b}}' % value
    return (
        b'{"metadata":{"name":"%b","managedFields":[{"fieldsV1":%b}]},'
        b'"spec":{"spec":{"devices":{"config":[{"opaque":%b}]}}}}'
        % (name.encode(), managed, opaque)
    )


def ways_in(decoder, document):
    """The document as each kind of reply gives it, with a neighbour on each side in a list."""
    plain = template("plain", b"1")
    _, items = decoder.page(b'{"metadata":{},"items":[%b,%b,%b]}' % (plain, document, plain))
    before, listed, after = map(decoder.object, items)
    assert before == after == decoder.object(plain)
    event = b'{"type":"ADDED","object":%b}' % document
    short, long = (decoder.event(event + padding)[1] for padding in (b"", b" " * 5000))
    return listed, short, long, decoder.object(document), ResourceClaimTemplate.from_json(document)


@settings(derandomize=True, max_examples=150)
@given(values, values, st.booleans())
def test_any_stored_value_survives_and_fails_at_most_its_own_read(value, managed, keep_managed):
    decoder = decoder_for(ResourceClaimTemplate, keep_managed)
    for obj in ways_in(decoder, template("odd", value, managed)):
        (config,) = obj.spec.spec.devices.config
        assert (obj.name, obj.metadata.name, config.opaque.driver) == ("odd", "odd", "example.com")
        labelled = obj.merge({"metadata": {"labels": {"a": "b"}}, "spec": {"spec": {"b": 1}}})
        rebuilt = obj.replace(
            spec=obj.spec.replace(spec=obj.spec.spec.replace(devices={"config": [config]}))
        )
        for copy in obj, labelled, rebuilt:
            assert b'"parameters":{"a":%b}' % value in copy.to_json()
        assert obj == ResourceClaimTemplate.from_json(obj.to_json()) != labelled
        assert repr(obj.spec)
        with suppress(DecodeError):
            assert "a" in config.opaque.parameters
        with suppress(DecodeError):
            assert "spec" in obj.to_dict()
        with suppress(DecodeError):
            assert Unstructured.from_json(obj.to_json())["spec"]


@pytest.mark.parametrize("tail", [b"", b"]", b"}}", b'"'])
@pytest.mark.parametrize("odd", [rb'"\ud800"', nested(b"1", 3000, False)])
def test_broken_json_is_still_refused(odd, tail):
    with pytest.raises(DecodeError):
        Pod.from_json(b'{"spec":{"a":%b%b}' % (odd, tail) + b"," * (tail == b"}}"))


@since("1.34", "resource.k8s.io/v1")
async def test_such_objects_on_the_server_stop_neither_a_list_nor_a_watch(client, namespace):
    odd = [rb'"\ud800"', rb'"\udc00\ud800"', nested(b"1", 5000, False), b"1e308", b"9" * 300]
    path = f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaimtemplates"

    async def create(prefix):
        for number, value in enumerate(odd):
            await client.request("POST", path, body=template(f"{prefix}{number}", value))

    await create("listed")
    async with SharedInformerFactory(client) as informers:
        informer = informers.informer(ResourceClaimTemplate, namespace=namespace)
        await informer.wait_for_sync(30)
        await create("watched")
        await eventually(lambda: len(informer.store) == 2 * len(odd))
        assert informer.problem is None
        for obj in informer.store.list():
            # The server refuses any change to the spec.
            stored = await client.replace(obj.merge({"metadata": {"labels": {"a": "b"}}}))
            assert odd[int(obj.name[-1])] in stored.to_json()


async def test_pages_of_large_objects_are_shorter(client, namespace, monkeypatch):
    monkeypatch.setattr(reading, "_MAX_PAGE_BYTES", 100_000)
    sizes = [10] * 3 + [30_000] * 8 + [200_000] + [10] * 20
    for number, size in enumerate(sizes):
        metadata = {"name": f"c{number:02}", "namespace": namespace}
        await client.create(ConfigMap.from_dict({"metadata": metadata, "data": {"a": "x" * size}}))
    pages = [page async for page in client.pages(ConfigMap, namespace=namespace)]
    found = [[len(obj.data["a"]) for obj in page] for page in pages]
    assert [size for page in found for size in page] == sizes
    assert all(len(page) == 1 or sum(page) < 100_000 for page in found)
    assert len(found[-1]) > 10


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9999-12-31T23:59:59.9999999Z", LATEST),
        ("10000-01-01T00:30:00Z", LATEST),
        ("0000-01-01T00:00:00Z", EARLIEST),
        ("-0001-12-31T23:00:00Z", EARLIEST),
        ("2030-01-02T03:04:05", datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)),
    ],
)
def test_any_time_reads_as_an_aware_one_and_is_kept_as_it_was(text, expected):
    condition = Condition.from_json(json.dumps({"lastTransitionTime": text}))
    assert condition.last_transition_time == expected
    assert condition.replace(reason="Other").to_dict()["lastTransitionTime"] == text


keys, texts = st.sampled_from("abc"), st.lists(st.sampled_from("xyz"), min_size=1, max_size=3)
expressions = st.one_of(
    st.fixed_dictionaries({"key": keys, "operator": st.sampled_from(["Exists", "DoesNotExist"])}),
    st.fixed_dictionaries(
        {"key": keys, "operator": st.sampled_from(["In", "NotIn"]), "values": texts}
    ),
)


@settings(derandomize=True)
@given(st.lists(expressions, max_size=3), st.dictionaries(keys, st.sampled_from("xyz")))
def test_a_large_selector_matches_as_its_few_relevant_terms_do(terms, labels):
    padding = [{"key": f"pad{number}", "operator": "DoesNotExist"} for number in range(40)]
    small, large = (
        Selector(LabelSelector.from_dict({"matchExpressions": each}))
        for each in (terms, terms + padding)
    )
    assert large.matches(labels) == small.matches(labels)


@pytest.mark.parametrize("text", [b'""', b'"]"', b'"\\"]"', b'"\\\\"', b'"[","]]"'])
def test_strings_neither_hide_nor_add_nesting(text):
    def nested(depth):
        return b'{"x":' + (b"[" + text + b",") * depth + b"0" + b"]" * depth + b"}"

    wide = b'{"x":[' + b",".join([b"[" + text + b"]"] * 20_000) + b"]}"
    for fine in wide, nested(9_000):
        assert Pod.from_json(fine).to_json().endswith(fine[1:])
    with pytest.raises(DecodeError, match="10,000 levels"):
        Pod.from_json(nested(12_000))
