"""Plain data may name a field as Python does."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import pytest

from objects import pod
from pyinformer import Model
from pyinformer.api import EMPTY, Unstructured, field
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Pod, PodSpec, ServiceSpec

PYTHON = {
    "security_context": {"run_as_user": 7},
    "host_pid": True,
    "node_selector": {"host_pid": "a"},
    "containers": [{"name": "a", "readiness_probe": {"httpGet": {"http_headers": []}}}],
    "from_the_future": {"run_as_user": 7},
}
WIRE = {
    "securityContext": {"runAsUser": 7},
    "hostPID": True,
    "nodeSelector": {"host_pid": "a"},
    "containers": [{"name": "a", "readinessProbe": {"httpGet": {"httpHeaders": []}}}],
    "from_the_future": {"run_as_user": 7},
}


class Pool(Model):
    max_size: int = 0
    zone: str = field(default="", name="example.com/zone")
    spares: Mapping[str, "Pool"] = EMPTY
    free_form: Any = None


@pytest.mark.parametrize(
    "build",
    [
        lambda spec: Pod().merge({"spec": spec}),
        lambda spec: Pod.from_dict({"api_version": "v1", "spec": spec}),
        lambda spec: Pod(spec=spec),
        lambda spec: Pod().replace(spec=MappingProxyType(spec)),
    ],
)
def test_fields_get_their_wire_names_and_other_keys_stay(build):
    expected = {"apiVersion": "v1", "kind": "Pod", "spec": WIRE}
    assert build(PYTHON).to_dict() == build(WIRE).to_dict() == expected


def test_in_lists_maps_and_metadata():
    assert PodSpec(containers=PYTHON["containers"]).to_dict()["containers"] == WIRE["containers"]
    given = {"zone": "a", "spares": {"max_size": {"max_size": 1}}, "free_form": {"max_size": 2}}
    assert Pool.from_dict(given).to_dict() == {
        "example.com/zone": "a",
        "spares": {"max_size": {"maxSize": 1}},
        "freeForm": {"max_size": 2},
    }
    widget = Unstructured.of("a.test/v1", "A")(metadata={"generate_name": "a"}, spec={"a_b": 1})
    assert (widget.metadata.generate_name, widget["spec"]) == ("a", {"a_b": 1})
    assert ConfigMap().merge({"data": {"binary_data": "a"}}).data == {"binary_data": "a"}
    assert ServiceSpec.from_dict({"external_i_ps": ["a"]}).external_ips == ("a",)


def test_none_removes_a_field():
    assert PodSpec(containers=[], host_pid=True).merge({"host_pid": None}) == PodSpec(containers=[])


def test_two_spellings_of_one_field_are_refused():
    with pytest.raises(ValueError, match=r"PodSpec\.hostPID is given twice"):
        Pod().merge({"spec": {"hostPID": True, "host_pid": False}})


@pytest.mark.parametrize("type", ["merge", "strategic", "json"])
async def test_a_patch_reaches_the_field(client, namespace, type):
    labels = {"run_as_user": "a"}
    template = {"metadata": {"labels": labels}, "spec": pod("a").spec}
    spec = {"selector": {"match_labels": labels}, "template": template}
    await client.create(Deployment(metadata={"name": "a", "namespace": namespace}, spec=spec))
    patch = {"spec": {"template": {"spec": {"security_context": {"run_as_user": 7}}}}}
    if type == "json":
        path = "/spec/template/spec/security_context"
        patch = [
            {"op": "test", "path": "/spec/selector/match_labels/run_as_user", "value": "a"},
            {
                "op": "test",
                "path": "/spec/template/spec/containers/0/image_pull_policy",
                "value": "IfNotPresent",
            },
            {"op": "add", "path": path, "value": {"run_as_group": 7}},
            {"op": "move", "from": f"{path}/run_as_group", "path": f"{path}/run_as_user"},
        ]
    patched = await client.patch(Deployment, "a", patch, namespace=namespace, type=type)
    assert patched.spec.template.spec.security_context.to_dict() == {"runAsUser": 7}
    assert patched.spec.template.metadata.labels == labels
