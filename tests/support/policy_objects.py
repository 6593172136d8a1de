"""Objects for the tests of budgets, quotas and autoscalers."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import PersistentVolumeClaim, ResourceQuota
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.testing import install_crds
from waiting import eventually

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def ago(seconds, now=NOW):
    return (now - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def budget(name="web", **spec):
    spec = {"selector": {"matchLabels": {"app": name}}, **spec}
    return PodDisruptionBudget.from_dict({"metadata": {"name": name}, "spec": spec})


def quota(name, hard, **spec):
    return ResourceQuota.from_dict({"metadata": {"name": name}, "spec": {"hard": hard, **spec}})


def container(name="app", limits=None, sidecar=False, **requests):
    resources = {"requests": requests, "limits": limits or {}}
    restart = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "image": "app:1", "resources": resources, **restart}


def volume_claim(name, size, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return PersistentVolumeClaim.from_dict({"metadata": {"name": name}, "spec": spec})


@asynccontextmanager
async def scalable_kind(client, group):
    """A custom kind, `Herd`, with a scale subresource, for the length of the block."""
    paths = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Herd", "plural": "herds"},
        "versions": [{**version, "subresources": {"scale": paths}}],
    }
    crd = CustomResourceDefinition.from_dict({"metadata": {"name": f"herds.{group}"}, "spec": spec})

    async def is_gone():
        named = {"metadata.name": crd.name}
        return not await client.list(CustomResourceDefinition, field_selector=named)

    await install_crds(client, crd)
    try:
        yield Unstructured.of(f"{group}/v1", "Herd")
    finally:
        await client.delete(CustomResourceDefinition, crd.name)
        await eventually(is_gone)
