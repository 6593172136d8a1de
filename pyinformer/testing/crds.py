"""Putting CRDs on a test's API server."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from pyinformer.api import CustomResource, ResourceType, Unstructured, find_condition
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.internal import is_external
from pyinformer.client import Client, KindNotServed, NotFound, ServerError, TooManyRequests
from pyinformer.client.paths import resource_path
from pyinformer.runtime import Manager
from pyinformer.runtime.crds.definitions import definitions
from pyinformer.testing.polling import eventually

_Kind = type[CustomResource[Any, Any]]

_FIELD_MANAGER = "pyinformer-testing"
_CLASSES = "pyinformer.test/classes"
"""This annotation is on each CRD that was made from classes. It names those that define the kind,
and is empty if the CRD only stands in for one that the server lacked."""
_APPROVAL = {"api-approved.kubernetes.io": "unapproved, since it is for a test"}
"""The server demands this annotation of a CRD in a group under k8s.io."""
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
# A list fails with a 500 for as long as the server calls a conversion webhook that has gone.
_NOT_YET = KindNotServed, NotFound, ServerError, TooManyRequests


async def install_crds(
    client: Client, *crds: _Kind | CustomResourceDefinition, timeout: float = 60
) -> None:
    """Create or update CRDs, and wait until each of their versions is served as given.

    Classes of one group and kind are the versions of one CRD. An `external` class never replaces
    the real CRD.
    """
    ready = [crd for crd in crds if isinstance(crd, CustomResourceDefinition)]
    classes = [crd for crd in crds if not isinstance(crd, CustomResourceDefinition)]
    own = [kind for kind in classes if not is_external(kind)]
    stand_ins = await _without_real_crd(client, list(filter(is_external, classes)))
    ready += (_annotated(crd, own) for crd in definitions([*own, *stand_ins]))
    marks = [await _apply(client, crd) for crd in ready]
    for crd, mark in zip(ready, marks, strict=True):
        await eventually(
            partial(_require_served, client, crd.name, mark), timeout, ignoring=_NOT_YET
        )


async def crds_to_install(manager: Manager, client: Client) -> list[CustomResourceDefinition]:
    """The manager's own CRDs, and those of its undecided kinds that replace no one else's."""
    spec = manager.spec
    kinds = [*spec.own_kinds, *await _without_real_crd(client, spec.undecided_kinds)]
    return [_annotated(crd, spec.own_kinds) for crd in spec.definitions_of(kinds)]


def _classes_of(crd: CustomResourceDefinition, kinds: Sequence[_Kind]) -> list[_Kind]:
    wanted = crd.spec.group, crd.spec.names.kind
    return [kind for kind in kinds if (kind.resource_type.group, kind.resource_type.kind) == wanted]


def _full_name(kind: _Kind) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _annotated(crd: CustomResourceDefinition, own: Sequence[_Kind]) -> CustomResourceDefinition:
    annotations = {_CLASSES: " ".join(map(_full_name, _classes_of(crd, own)))}
    if f".{crd.spec.group}".endswith((".k8s.io", ".kubernetes.io")):
        annotations |= _APPROVAL
    return crd.merge({"metadata": {"annotations": annotations}})


async def _without_real_crd(client: Client, kinds: Sequence[_Kind]) -> list[_Kind]:
    """Those for which the server has no CRD, a stand-in, or one made from the same class."""
    taken: list[_Kind] = []
    for crd in await client.list(CustomResourceDefinition, managed_fields=True) if kinds else ():
        classes = _classes_of(crd, kinds)
        if classes and not _may_replace(crd, classes):
            taken += classes
    return [kind for kind in kinds if kind not in taken]


def _may_replace(crd: CustomResourceDefinition, classes: Sequence[_Kind]) -> bool:
    entries = crd.to_dict()["metadata"].get("managedFields", ())
    writers = {each["manager"] for each in entries if "f:spec" in each["fieldsV1"]}
    made_from = crd.metadata.annotations.get(_CLASSES)
    if made_from is None or writers != {_FIELD_MANAGER}:
        return False
    return not made_from or any(_full_name(kind) in made_from.split() for kind in classes)


async def _apply(client: Client, crd: CustomResourceDefinition) -> str | None:
    """Returns a mark if this changes an existing CRD, which the server takes up a moment later.

    The server takes up the columns in the same step, so the mark is a column's description.
    """
    apply = partial(client.apply, field_manager=_FIELD_MANAGER, force=True)
    mark, versions = None, crd.to_dict()["spec"]["versions"]
    if (await apply(crd, dry_run=True)).metadata.generation > 1:
        mark = hashlib.sha256(crd.spec.to_json()).hexdigest()[:32]
        for version in versions:
            columns = version.get("additionalPrinterColumns") or [dict(_AGE)]
            columns[-1]["description"] = mark
            version["additionalPrinterColumns"] = columns
    await apply(crd.merge({"spec": {"versions": versions}}))
    return mark


async def _require_served(client: Client, name: str, mark: str | None) -> None:
    crd = await client.get(CustomResourceDefinition, name)
    accepted = find_condition(crd.status.conditions, "NamesAccepted")
    if accepted and accepted.status == "False":
        raise ValueError(f"the server refuses the names of the CRD {name}: {accepted.message}")
    listed = {
        (found.resource_type.api_version, found.resource_type.kind)
        for found in (await client.discover()).kinds
    }
    for version in crd.spec.versions:
        if version.served:
            wanted = f"{crd.spec.group}/{version.name}", crd.spec.names.kind
            if wanted not in listed:
                raise AssertionError(f"discovery does not list {name} in version {version.name}")
            await client.list(Unstructured.of(*wanted))
            kind = ResourceType(crd.spec.group, version.name, wanted[1], crd.spec.names.plural)
            if mark and mark.encode() not in await _table_of(client, kind):
                raise AssertionError(f"the server has not taken up the change of {name}")


async def _table_of(client: Client, kind: ResourceType) -> bytes:
    """Lists one object of the kind as a `Table`, the form that kubectl prints."""
    path, accept = resource_path(kind, ""), "application/json;as=Table;v=v1;g=meta.k8s.io"
    return await client.transport.request("GET", path, {"limit": 1}, accept=accept)
