import pytest

from objects import config_map, pod
from pyinformer.api import FieldSelector, Selector
from pyinformer.api.core.v1 import ConfigMap, Pod
from pyinformer.api.meta.v1 import LabelSelector, LabelSelectorRequirement
from pyinformer.client import BadRequest

LABELS = [{}, {"a": ""}, {"a": "x"}, {"a": "y", "b": "5"}, {"b": "10", "example.com/c": "z"}]
VALID = [
    *("", " ", "a", "!a", "! a", "a=x", "a == x", "a!=x", "a=", "a!=", "a=,b", "a,!b"),
    *("a in (x,y)", "a in(x)", "a notin (x, y)", "a in ()", "a in (,x)", "b>5", "b<10", "a>1"),
    *("example.com/c=z", " a = y , b ", "a=x,a=y"),
]
INVALID = [
    *("a=x,", ",", "=x", "a b", "a in x", "a in (x", "!a=x", "a=x=y", "b>x", "a=-x", "A.b/c"),
    *("a/b/c", "a=" + "x" * 64, "a=é", "a in (x y)"),
]


async def raw_list(client, namespace, text):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    return await client.request("GET", path, query={"labelSelector": text})


async def test_label_selectors_mean_what_they_mean_to_the_server(client, namespace):
    objects = [config_map(f"object-{n}", namespace, labels) for n, labels in enumerate(LABELS)]
    for obj in objects:
        await client.create(obj)
    for text in VALID:
        ours = [obj.name for obj in objects if Selector(text).matches(obj.metadata.labels)]
        as_typed = await raw_list(client, namespace, text)
        assert [obj.name for obj in objects if obj.name.encode() in as_typed] == ours, text
        as_rewritten = await client.list(ConfigMap, namespace=namespace, selector=text)
        assert [obj.name for obj in as_rewritten] == ours, text
    for text in INVALID:
        with pytest.raises(ValueError, match="label"):
            Selector(text)
        with pytest.raises(BadRequest):
            await raw_list(client, namespace, text)


def test_every_source_gives_the_same_selector():
    requirement = LabelSelectorRequirement(key="b", operator="NotIn", values=["2", "1"])
    typed = LabelSelector(match_labels={"a": "x"}, match_expressions=[requirement])
    assert Selector(typed) == Selector("b notin (1,2),a==x") == Selector(Selector(typed))
    assert str(Selector(typed)) == "a=x,b notin (1,2)"
    assert Selector({"a": "x"}) == Selector("a in (x)")
    assert not Selector(LabelSelector())


@pytest.mark.parametrize(
    "source",
    [
        {"a": "x,b=y"},
        {"a,b": "x"},
        {"a": "x\n"},
        LabelSelector.from_dict({"matchExpressions": [{"key": "a", "operator": "In"}]}),
        LabelSelector.from_dict({"matchExpressions": [{"key": "a", "operator": "Like"}]}),
    ],
)
def test_text_cannot_become_a_term(source):
    with pytest.raises(ValueError, match=r"label|operator"):
        Selector(source)


async def test_field_selectors_mean_what_they_mean_to_the_server(client, namespace):
    pods = [
        await client.create(pod("a", namespace)),
        await client.create(pod("b", namespace, node_name="n", host_network=True)),
    ]
    for source, names in [
        ("spec.nodeName=", "a"),
        ("spec.nodeName!=", "b"),
        ("spec.hostNetwork=false", "a"),
        ("spec.hostNetwork==true,status.phase=Pending", "b"),
        ({"metadata.name": "a"}, "a"),
        ({"spec.nodeName": "n,metadata.name=b\\"}, ""),
    ]:
        selector = FieldSelector(source)
        listed = await client.list(Pod, namespace=namespace, field_selector=source)
        assert [p.name for p in listed] == [p.name for p in pods if selector.matches(p)] == [*names]
        assert FieldSelector(str(selector)) == selector


@pytest.mark.parametrize("source", ["a", "a=b=c", "a=b\\x", {"a=b,c": "d"}])
def test_bad_field_selectors_are_refused(source):
    with pytest.raises(ValueError, match="field"):
        FieldSelector(source)
