import copy
import enum
import pickle
from datetime import UTC, datetime, timedelta, timezone
from typing import Annotated, Any, ClassVar, Literal, NewType

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pyinformer import Model
from pyinformer.api import EMPTY, DecodeError, Quantity, Unstructured, equivalent, field
from pyinformer.api.apps.v1 import Deployment, DeploymentSpec
from pyinformer.api.authentication.v1 import TokenRequestStatus
from pyinformer.api.coordination.v1 import LeaseSpec
from pyinformer.api.core.v1 import Container, Pod, PodSpec, ResourceRequirements, Secret
from pyinformer.api.meta.v1 import ObjectMeta


class Colour(enum.Enum):
    RED = "red"


class Part(Model):
    limit: ClassVar[int] = 3
    size: int = 1
    parts: list["Part"] = EMPTY


class Spec(Model):
    image: str
    ready_replicas: int = 0
    external_dns: bool = field(default=False, name="externalDNS")
    ports: list[int] = (80,)
    part: Part = EMPTY
    spare: Part | None = None
    colour: Colour = Colour.RED
    mode: Literal["fast", "slow"] = "fast"
    extra: dict[str, Any] = EMPTY
    from_: str = ""


def test_only_what_is_given_is_written():
    assert Part().to_dict() == {}
    assert Part(size=0).to_dict() == {"size": 0}
    assert Part(size=None).to_dict() == {}
    spec = Spec(image="a", ready_replicas=0, external_dns=True, from_="x", colour=Colour.RED)
    assert spec.to_dict() == {
        "image": "a",
        "readyReplicas": 0,
        "externalDNS": True,
        "from": "x",
        "colour": "red",
    }


def test_absent_and_null_read_as_default_zero_or_none():
    for spec in Spec.from_dict({}), Spec.from_dict(dict.fromkeys(["image", "ports", "part"])):
        assert (spec.image, spec.ports, spec.part.size, spec.spare) == ("", (80,), 1, None)
        assert (spec.colour, spec.extra) == (Colour.RED, {})


def test_go_pointers_read_as_none():
    assert DeploymentSpec().replicas is None
    assert DeploymentSpec(replicas=0).replicas == 0
    assert DeploymentSpec().min_ready_seconds == 0
    assert Pod().spec.affinity is None
    assert Pod().status.conditions == ()


def test_null_in_a_required_list_and_unknown_values_are_read_and_kept():
    wire = {"containers": None, "volumes": [None], "restartPolicy": "Maybe", "future": [1]}
    spec = PodSpec.from_dict(wire)
    assert (spec.containers, spec.volumes[0].name, spec.restart_policy) == ((), "", "Maybe")
    assert spec.replace(node_name="n").to_dict() == {**wire, "nodeName": "n"}
    custom = Spec.from_dict({"colour": "mauve", "mode": "warp"})
    assert (custom.colour, custom.mode) == ("mauve", "warp")


def test_unknown_fields_survive_a_change_at_every_depth():
    container = {"name": "a", "image": "old", "x": {"big": 2**70, "zero": 0}}
    template = {"metadata": {"x": 1}, "spec": {"containers": [container], "x": None}}
    before = Deployment.from_dict({"x": [], "spec": {"x": False, "template": template}})
    pod_spec = before.spec.template.spec
    pod_spec = pod_spec.replace(containers=[pod_spec.containers[0].replace(image="new")])
    after = before.replace(
        spec=before.spec.replace(template=before.spec.template.replace(spec=pod_spec))
    )
    assert after.to_json() == before.to_json().replace(b"old", b"new")


def test_a_malformed_field_fails_alone_and_is_named():
    spec = Spec.from_dict({"image": ["a"], "readyReplicas": 2, "part": "text"})
    with pytest.raises(DecodeError, match=r"Spec\.image is malformed.*got `array`"):
        _ = spec.image
    with pytest.raises(DecodeError, match="Part is malformed"):
        _ = spec.part.size
    assert spec.ready_replicas == 2
    assert spec.replace(ready_replicas=3).to_dict()["image"] == ["a"]


def test_immutable_all_the_way_down():
    labels = {"a": "b"}
    pod = Pod(metadata=ObjectMeta(name="p", labels=labels))
    labels["a"] = "changed"
    pod.to_dict()["metadata"]["name"] = "changed"
    assert (pod.metadata.labels, pod.metadata.name) == ({"a": "b"}, "p")
    with pytest.raises(AttributeError, match=r"\.replace\(name=\.\.\.\)"):
        pod.metadata.name = "q"
    with pytest.raises(AttributeError):
        del pod.spec
    for change in dict.clear, dict.popitem, dict.update:
        with pytest.raises(TypeError, match="read-only"):
            getattr(pod.metadata.labels, change.__name__)()
    extra = Spec(image="", extra={"a": [{"b": 1}]}).extra
    with pytest.raises(TypeError, match="read-only"):
        extra["a"][0]["b"] = 2
    assert isinstance(extra["a"], tuple)


def test_replace_with_none_unsets_and_merge_reaches_deep():
    deployment = Deployment(spec=DeploymentSpec(replicas=2, paused=True))
    assert deployment.spec.replace(replicas=None).to_dict() == {"paused": True}
    patch = {"spec": {"paused": None, "template": {"metadata": ObjectMeta(labels={"a": "b"})}}}
    assert deployment.merge(patch).spec.to_dict() == {
        "replicas": 2,
        "template": {"metadata": {"labels": {"a": "b"}}},
    }


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Spec(), "needs the field 'image'"),
        (lambda: Spec(image="", readyReplicas=1), "did you mean 'ready_replicas'"),
        (lambda: Part().replace(sise=1), "did you mean 'size'"),
        (lambda: Container(args="ls"), r"Container\.args: expected a list"),
        (lambda: ObjectMeta(labels=["a"]), r"ObjectMeta\.labels: expected a dict"),
        (lambda: Secret(data={"k": "text"}), r"Secret\.data: expected bytes"),
        (lambda: LeaseSpec(renew_time=datetime.fromisoformat("2026-01-01")), "time zone"),
        (lambda: type("Bad", (Model,), {"__annotations__": {"merge": int}}), "call it merge_"),
        (lambda: type("Bad", (Model,), {"__annotations__": {"a": complex}})(a=1), r"Bad\.a"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(TypeError, match=message):
        build()


@pytest.mark.parametrize("data", [b"[]", b"{", b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}"])
def test_bad_json_is_a_decode_error(data):
    with pytest.raises(DecodeError, match="not the JSON of a Part"):
        Part.from_json(data)


def test_the_depth_limit_is_the_servers_and_ignores_strings_and_siblings():
    with pytest.raises(DecodeError, match="nested more than 10,000 levels"):
        Part.from_json(b'{"a":%b%b}' % (b"[" * 12_000, b"]" * 12_000))
    for value in (
        b"[" * 9_999 + b"]" * 9_999,
        b'"%b"' % (b"[" * 12_000),
        b"[%b0]" % (b"{}," * 12_000),
    ):
        assert value in Part.from_json(b'{"a":%b}' % value).to_json()


def test_equality_is_by_json_value():
    a, b = Part.from_json('{"size": 1.0, "x": "\\u0041"}'), Part.from_json('{"x":"A","size":1}')
    assert a == b
    assert hash(a) == hash(b)
    assert Part(size=1) != Part()
    assert Part.from_dict({"x": True}) != Part.from_dict({"x": 1})
    assert Part() != Container()


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        ({"args": [], "stdin": False, "resources": {}}, {}, True),
        (
            {"resources": {"limits": {"cpu": "1"}}},
            {"resources": {"limits": {"cpu": "1000m"}}},
            True,
        ),
        ({"securityContext": {}}, {}, False),
        ({"securityContext": {"runAsUser": 0}}, {"securityContext": {}}, False),
        ({"args": ["a", "b"]}, {"args": ["b", "a"]}, False),
        ({"future": {"a": 1, "b": 2}}, {"future": {"b": 2, "a": 1}}, True),
        ({"future": 1}, {}, False),
    ],
)
def test_equivalence_is_by_meaning(left, right, same):
    assert equivalent(Container.from_dict(left), Container.from_dict(right)) is same


def test_times_are_utc_with_the_precision_of_their_field():
    moment = datetime(2026, 1, 1, 2, 0, 0, 0, timezone(timedelta(hours=2)))
    assert LeaseSpec(renew_time=moment).to_dict() == {"renewTime": "2026-01-01T00:00:00.000000Z"}
    metadata = ObjectMeta(creation_timestamp=moment.replace(microsecond=5))
    assert metadata.to_dict() == {"creationTimestamp": "2026-01-01T00:00:00Z"}
    assert metadata.creation_timestamp == datetime(2026, 1, 1, tzinfo=UTC)


def test_quantities_are_given_as_text_or_numbers():
    resources = ResourceRequirements(limits={"cpu": 2, "memory": "1Gi", "x": Quantity("0.5")})
    assert resources.limits == {
        "cpu": Quantity(2),
        "memory": Quantity(2**30),
        "x": Quantity("500m"),
    }


def test_secret_data_is_bytes_and_in_no_repr():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    secret = Secret(
        metadata=ObjectMeta(name="s", annotations=applied),
        data={"key": b"\xffhunter2"},
        string_data={"key": "hunter2"},
    )
    assert secret.to_dict()["data"] == {"key": "/2h1bnRlcjI="}
    assert secret.data["key"] == b"\xffhunter2"
    token = TokenRequestStatus(token="hunter2")
    assert "hunter2" not in repr([secret, secret.data, secret.string_data, secret.metadata, token])


def test_pickle_and_copy():
    pod = Pod(metadata=ObjectMeta(name="p", labels={"a": "b"}))
    assert pickle.loads(pickle.dumps(pod)) == copy.deepcopy(pod) == pod
    assert copy.deepcopy(pod.metadata.labels) == {"a": "b"}


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.text() | st.sampled_from(["parts", "size"]), json_values, max_size=4))
def test_any_json_object_survives_a_change(wire):
    assert Part.from_dict(wire).replace(size=7).to_dict() == {**wire, "size": 7}


Host = NewType("Host", str)


class Varied(Model):
    manifests: list[Unstructured] = EMPTY
    size: Literal["auto"] | int = 0
    level: Literal["off", 1] = "off"
    host: Host = EMPTY
    port: Annotated[int, ["not hashable"]] = 80


def test_a_field_may_embed_objects_of_any_kind():
    manifest = {"apiVersion": "v1", "kind": "Secret", "type": "Opaque"}
    (embedded,) = Varied.from_dict({"manifests": [manifest]}).manifests
    assert (embedded.resource_type.kind, embedded.to_dict()) == ("Secret", manifest)


def test_annotations_that_stand_for_scalars():
    varied = Varied(size="auto", level=1, host=Host("a"))
    assert (varied.size, varied.level, varied.host, varied.port) == ("auto", 1, "a", 80)


def test_subclasses_inherit_from_every_base_and_may_change_a_default():
    class Both(Spec, Part):
        external_dns = True

    both = Both(image="i", size=2)
    assert (both.size, both.external_dns) == (2, True)
    assert both.replace(external_dns=False).external_dns is False
    assert both.replace(external_dns=False).to_dict()["externalDNS"] is False


def test_an_annotation_may_name_a_nested_class_but_not_a_local_one():
    class Outer(Model):
        class Inner(Model):
            size: int = 4

        inner: "Inner" = EMPTY

    class Lost(Model):
        outer: "Outer" = EMPTY

    assert Outer().inner.size == 4
    with pytest.raises(TypeError, match=r"Lost\.outer: name 'Outer' is not defined; define it"):
        _ = Lost().outer


def test_times_in_untyped_data_get_the_precision_of_their_member():
    spec = yaml.safe_load("{renewTime: 2026-01-01T00:00:00.000000Z, other: 2026-01-01 00:00:00.5}")
    wire = {"renewTime": "2026-01-01T00:00:00.000000Z", "other": "2026-01-01T00:00:00Z"}
    assert LeaseSpec.from_dict(spec).to_dict() == LeaseSpec().merge(spec).to_dict() == wire


@pytest.mark.parametrize("length", [10, 100_000])
def test_a_model_of_any_size_reads_and_copies_alike(length):
    wire = {"image": "i" * length, "part": {"size": 2}, "spare": None, "ports": "x", "other": 1}
    spec = Spec.from_dict(wire)
    assert (spec.part.size, spec.spare, spec.mode, len(spec.image)) == (2, None, "fast", length)
    with pytest.raises(DecodeError, match=r"Spec\.ports is malformed"):
        _ = spec.ports
    changed = spec.replace(part=None, mode="slow", ports=[1])
    assert (changed.part.size, changed.mode, changed.ports) == (1, "slow", (1,))
    assert changed.image == spec.image
    assert changed.to_dict().keys() == {"image", "spare", "ports", "other", "mode"}
    assert (spec.to_dict(), spec.part.size, spec.mode) == (wire, 2, "fast")
