"""`load_yaml`."""

import enum
import json
from collections.abc import Sequence
from typing import Any

import pytest

from commands import kubectl
from objects import fresh_group, install_crd
from pyinformer import CustomResource, Model, load_yaml
from pyinformer.api import EMPTY, DecodeError, Unstructured
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Event, Secret, Service
from pyinformer.api.events.v1 import Event as NewEvent
from pyinformer.client import go_yaml
from releases import since

STREAM = """\
# A comment, and an empty document.
---
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  creationTimestamp: null
  labels: &labels {app: web, since: 2024-01-01, at: 1:30}
spec:
  replicas: 1e1
  paused: y
  selector: {matchLabels: *labels}
  template:
    metadata:
      labels: {<<: *labels, 1: "żółć"}
    spec:
      containers:
        - {name: web, image: web, resources: {limits: {cpu: 0.5, memory: 1Gi}}}
      volumes:
        - {name: v, secret: {defaultMode: 0644}}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{targetPort: http}]}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: c}}
---
apiVersion: unknown.example.com/v1
kind: Deployment
metadata: {name: u}
anything: [on, 089]
"""
DEPLOYMENT = "apiVersion: apps/v1\nkind: Deployment\n"
KITE = "apiVersion: kites.example.com/v1\nkind: Kite\n"


class Colour(enum.Enum):
    RED = "red"


class KiteSpec(Model):
    colour: Colour
    tails: Sequence["KiteSpec"] = EMPTY
    payload: Unstructured | None = None
    config: ConfigMap | None = None
    values: Any = None


class Kite(CustomResource[KiteSpec, None], group="kites.example.com", version="v1"): ...


def test_objects_are_typed_where_the_kind_is_known():
    web, service, config, unknown, kite = load_yaml(f"{STREAM}---\n{KITE}spec: {{colour: red}}")
    assert list(map(type, [web, service, config, kite])) == [Deployment, Service, ConfigMap, Kite]
    assert (web.spec.replicas, kite.spec.colour) == (10, Colour.RED)
    assert isinstance(unknown, Unstructured)
    assert (unknown.name, unknown["anything"]) == ("u", (True, 89))


@pytest.mark.parametrize(
    ("version", "kind", "expected"),
    [
        ("v1", "Event", Event),
        ("events.k8s.io/v1", "Event", NewEvent),
        ("apps.example.com/v1", "Deployment", Unstructured),
        ("apps/v1", "PersistentVolumeClaim", Unstructured),
        ("apps/v2", "Deployment", Unstructured),
        ("v1", "PodSpec", Unstructured),
        ("kites.example.com/v2", "Kite", Unstructured),
    ],
)
def test_a_class_must_match_in_group_version_and_kind(version, kind, expected):
    (loaded,) = load_yaml(f"apiVersion: {version}\nkind: {kind}")
    assert isinstance(loaded, expected)
    assert loaded.to_dict() == {"apiVersion": version, "kind": kind}


def test_the_later_of_two_classes_is_used():
    group = fresh_group()

    class First(CustomResource, group=group, version="v1", kind="A"): ...

    class Second(CustomResource, group=group, version="v1", kind="A"): ...

    assert type(load_yaml(f"apiVersion: {group}/v1\nkind: A")[0]) is Second


async def test_it_reads_what_kubectl_reads(plane):
    arguments = "patch", "--local", "-f-", "--type=merge", "-p={}", "-ojson"
    printed = await kubectl(plane, *arguments, stdin=STREAM)
    ours = load_yaml(STREAM)
    assert len(ours) == 4
    assert [each.to_dict() for each in ours] == [each.to_dict() for each in load_yaml(printed)]


EMPTY_KEYS = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, labels: {a: , b: c}, annotations: {d: }}
spec:
  replicas:
  selector: {matchLabels: {a: b}}
  template:
    metadata: {labels: {a: b, c: }}
    spec:
      nodeSelector: {pool: }
      volumes: [{name: v, emptyDir: }]
      containers: [{name: a, image: a, args: [a, null], resources: {limits: {cpu: }}}]
---
apiVersion: GROUP/v1
kind: Widget
metadata: {name: NAME}
spec:
  rules:
  steps: [null, {a: , b: 0}]
"""


@since("1.33", "kubectl's keeping of an annotation without a value")
async def test_a_key_without_a_value_is_dropped_as_by_kubectl_apply(plane, client, namespace):
    await install_crd(client, group := fresh_group())
    text = EMPTY_KEYS.replace("GROUP", group).replace("NAME", f"NAME, namespace: {namespace}")
    await kubectl(plane, "apply", "-f-", stdin=text.replace("NAME", "theirs"))
    for loaded in load_yaml(text.replace("NAME", "ours")):
        ours = await client.apply(loaded, field_manager="test")
        theirs = await client.get(type(loaded), "theirs", namespace=namespace)
        assert ours.to_dict()["spec"] == theirs.to_dict()["spec"]
        assert ours.metadata.labels == theirs.metadata.labels
        assert ours.metadata.annotations.get("d") == theirs.metadata.annotations.get("d")
    assert ours["spec"] == {"steps": (None, {"b": 0})}


def test_null_stays_in_data_that_a_class_declares_as_free_form():
    [kite] = load_yaml(KITE + "spec: {tails: , values: {limits: }}")
    assert kite.spec.to_dict() == {"values": {"limits": None}}

    class Loose(CustomResource, group=fresh_group(), version="v1"): ...

    [loose] = load_yaml(
        f"apiVersion: {Loose.resource_type.api_version}\nkind: Loose\nspec: {{a: }}"
    )
    assert (type(loose), loose.spec) == (Loose, {})


@pytest.mark.parametrize("end", ["|\n    x", ">\n    x\r", "|+\n    x\n  ", "|-\n    x", "x"])
async def test_a_file_without_a_final_newline_reads_as_by_kubectl(plane, end):
    text = f"apiVersion: v1\nkind: ConfigMap\ndata:\n  a: {end}"
    arguments = "patch", "--local", "-f-", "--type=merge", "-p={}", "-ojson"
    expected = json.loads(await kubectl(plane, *arguments, stdin=text))["data"]
    assert load_yaml(text)[0].data == load_yaml(text.encode("utf-16"))[0].data == expected


@pytest.mark.parametrize("joint", ["---\n\ufeff", "\ufeff---\n", "\ufeff", "\ufeff# Two.\n---\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_that_begin_with_a_byte_order_mark_can_be_joined(joint, newline):
    one, two = (ConfigMap(data={"a": value}) for value in ("1", "\ufeff2\n"))
    head = "apiVersion: v1\nkind: ConfigMap\ndata:\n  a: "
    text = f"\ufeff{head}'1'\n{joint}{head}|\n    \ufeff2\n"
    assert load_yaml(text.replace("\n", newline).encode()) == [one, two]
    assert load_yaml(b"".join(b"\xef\xbb\xbf" + each.to_json() for each in (one, two))) == [
        one,
        two,
    ]


def test_other_forms_of_a_file_read_alike():
    expected = load_yaml(STREAM)
    documents = [each.to_dict() for each in expected]
    assert load_yaml("\ufeff" + STREAM.replace("\n", "\r\n")) == expected
    assert load_yaml(STREAM.encode("utf-16")) == expected
    assert load_yaml("\ufeff" + "\n".join(map(json.dumps, documents))) == expected
    assert load_yaml("\n---\n".join(map(json.dumps, documents))) == expected
    assert load_yaml("") == load_yaml("# Nothing.\n---\n") == load_yaml("kind: List\nitems:") == []


def test_json_escapes_wrapped_base64_and_bare_items():
    listed = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"data": {"a": "🙂\ud800"}}]}
    assert load_yaml(json.dumps(listed)) == [ConfigMap(data={"a": "🙂\ufffd"})]
    wrapped = "apiVersion: v1\nkind: Secret\ndata:\n  a: |\n    aGVs\n    bG8=\n"
    assert load_yaml(wrapped) == [Secret(data={"a": b"hello"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            STREAM.replace("image:", "imge:"),
            "document 2 (Deployment web): spec.template.spec.containers[0].imge: unknown field; "
            "did you mean 'image'?",
        ),
        (
            STREAM.replace("http", "[80]"),
            "document 3, item 1 (Service s): spec.ports[0].targetPort: expected an integer or a "
            "string, got a list",
        ),
        (DEPLOYMENT + "spec: {replicas: '2'}", "spec.replicas: expected an integer, got a string"),
        (DEPLOYMENT + "spec: {replicas: true}", "expected an integer, got a boolean"),
        (DEPLOYMENT + "spec: {replicas: 1.5}", "expected an integer, got a number"),
        (DEPLOYMENT + "spec: []", "spec: expected a map, got a list"),
        (DEPLOYMENT + "metadata: {finalizers: a}", "finalizers: expected a list, got a string"),
        (DEPLOYMENT + "metadata: {labels: {a: no}}", "got a boolean; put it in quotes"),
        (DEPLOYMENT + "metadata: {deletionTimestamp: soon}", "expected a time such as"),
        (DEPLOYMENT + '"a\\nb": 1', "'a\\nb': unknown field"),
        (DEPLOYMENT + "spec: {replicas: .inf}", "document 1 has an infinity or a NaN"),
        (STREAM.replace("1Gi", "1GB"), "limits.memory: expected a quantity"),
        (KITE + "spec: {tails: [{colour: blue}]}", "spec.tails[0].colour: expected 'red'"),
        (KITE + "status: {}", "status: unknown field"),
        (KITE + "spec: {payload: {a: 1}}", "spec.payload: an embedded object needs an apiVersion"),
        (KITE + "spec: {config: {kind: Secret}}", "spec.config.kind: expected 'ConfigMap'"),
        ("apiVersion: a/v1\nkind: A\nmetadata: {lables: {}}", "metadata.lables: unknown field"),
        ("kind: Pod", "document 1 is not an object with an apiVersion and a kind"),
        ("web.yaml", "document 1 is not an object"),
        ("kind: List\nitem: []", "document 1 is a List, which needs a list named items"),
        (f"{KITE}---\na: b: c", "document 2 is not valid YAML at line 4"),
        (
            f"{KITE}metadata: &a {{}}\n---\nmetadata: *a",
            "at line 5, column 11: an alias has no anchor",
        ),
        (f"{KITE}spec:\n\tcolour: red", "at line 4, column 1: it has a tab"),
        (f"{KITE}spec:\n  colour: red\n\ttails: []", "at line 5, column 1: it has a tab"),
        (f"{KITE}---\n\ufeff{KITE}\ufeff{KITE}\ta: b", "at line 8, column 1: it has a tab"),
        (f"{KITE}a: \x1b[0m", "at line 3: it has the control character U+001B"),
        (KITE.encode() + b"a: caf\xe9", "the input has a byte that is not UTF-8 at line 3"),
        (f"{KITE}a: 'b\nc: d", "a quoted scalar that begins at line 3"),
        (f"{KITE}a: !!int b", "at line 3, column 4: a value does not fit its tag"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(DecodeError) as raised:
        load_yaml(text)
    assert message in str(raised.value)


def test_an_error_quotes_no_value():
    with pytest.raises(DecodeError) as raised:
        load_yaml("apiVersion: v1\nkind: Secret\ndata: {password: hunter2!}")
    assert str(raised.value) == "document 1 (Secret): data.password: expected base64"
    for value in "*hunter2", "@hunter2", "!hunter2!x y", '"\\hunter2"', "!!binary hunter2":
        with pytest.raises(DecodeError, match="not valid YAML at line 1") as raised:
            load_yaml(f"password: {value}")
        assert "hunter2" not in str(raised.value)


def test_input_past_a_limit_is_refused(monkeypatch):
    bomb = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    tower = "a0: &a0 x\n" + "".join(
        f"a{n + 1}: &a{n + 1} {'[' * 90}*a{n}{']' * 90}\n" for n in range(30)
    )
    for text, message in [
        (bomb, "expands to more than 500000 values"),
        (tower, "nested too deeply"),
        ("[" * 1_000_000, "nested too deeply"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"a": [' + "[]," * 600_000, "expands to more than 500000 values"),
        (" " * (2**24 + 1), "larger than 16 MiB"),
    ]:
        with pytest.raises(DecodeError, match=message):
            load_yaml(text)
    monkeypatch.setattr(go_yaml, "MAX_VALUES", 100)
    punctuation = ConfigMap(data={"a": '",[{' * 200})
    assert load_yaml(punctuation.to_json()) == [punctuation]
    for text in f"{KITE}---\n" * 50, '{"apiVersion": "v1", "kind": "Pod"}' * 50:
        with pytest.raises(DecodeError, match="more than 100 values"):
            load_yaml(text)
