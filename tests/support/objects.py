"""Small objects for tests to build on."""

import uuid

from pyinformer.api import find_condition
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap, Pod
from pyinformer.api.meta.v1 import ObjectMeta
from waiting import eventually


def config_map(name, namespace="default", labels=None, **data):
    metadata = ObjectMeta(name=name, namespace=namespace, labels=labels)
    return ConfigMap(metadata=metadata, data=data)


def pod(name, namespace="default", labels=None, *, metadata=(), status=None, **spec):
    """Every other builder of pods goes through this. Fields may have either of their names."""
    metadata = {"name": name, "namespace": namespace, "labels": labels, **dict(metadata)}
    spec = {"containers": [{"name": "app", "image": "app:1"}], **spec}
    return Pod().merge({"metadata": metadata, "spec": spec, "status": status})


def fresh_group():
    return f"g{uuid.uuid4().hex[:8]}.example.com"


async def install_crd(client, group, kind="Widget", plural="widgets", scope="Namespaced"):
    """Install a schemaless kind `<group>/v1` with a status subresource, and wait until served."""
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
    }
    names = {"kind": kind, "plural": plural}
    spec = {"group": group, "scope": scope, "names": names, "versions": [version]}
    manifest = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    crd = await client.create(CustomResourceDefinition.from_dict(manifest))

    async def served():
        conditions = (await client.get(CustomResourceDefinition, crd.name)).status.conditions
        established = find_condition(conditions, "Established")
        kinds = [served.resource_type for served in (await client.discover()).kinds]
        listed = any((found.group, found.kind) == (group, kind) for found in kinds)
        return established and established.status == "True" and listed

    await eventually(served)
    await backdate(client, crd.name)
    return crd


async def backdate(client, name):
    """The server delays each create by two seconds while the CRD is under five seconds old."""
    crd = await client.get(CustomResourceDefinition, name)
    long_ago = {"lastTransitionTime": "2020-01-01T00:00:00Z"}
    conditions = [each | long_ago for each in crd.to_dict()["status"]["conditions"]]
    patch = {"status": {"conditions": conditions}}
    await client.patch(CustomResourceDefinition, name, patch, subresource="status")
