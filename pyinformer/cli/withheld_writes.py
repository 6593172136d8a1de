"""The writes that a read-only client has withheld, for `pyinformer diff` and `kcm --shadow`.

A description names objects and fields, and never a value.
"""

import json
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pyinformer.api import ResourceType, Unstructured
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.client import Client, ReadOnlyError
from pyinformer.runtime.controller.children.differences import differing_fields

_RBAC_VERBS = {"replace": "update", "delete_collection": "deletecollection"}
_MAX_FIELDS = 10


class WriteDescription(NamedTuple):
    """The RBAC verb, resource and key by which a write is recognised in a later attempt."""

    verb: str
    resource: str
    key: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def describe(refusal: ReadOnlyError) -> WriteDescription:
    if (kind := refusal.resource_type) is None:
        return WriteDescription(refusal.method.lower(), refusal.path, "")
    name = refusal.name
    if not name and refusal.verb == "create":
        name = json.loads(refusal.body or "{}").get("metadata", {}).get("generateName", "") + "*"
    resource = _joined("/", _joined(".", kind.plural, kind.group), refusal.subresource)
    verb = _RBAC_VERBS.get(refusal.verb, refusal.verb)
    return WriteDescription(verb, resource, _joined("/", refusal.namespace, name or "*"))


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def untyped(kind: ResourceType) -> type[Unstructured]:
    return Unstructured.of(
        kind.api_version, kind.kind, plural=kind.plural, namespaced=kind.namespaced
    )


async def read_target(client: Client, refusal: ReadOnlyError) -> bytes:
    """The JSON of what a typed write would change, as the server has it."""
    assert refusal.resource_type is not None
    kind, name, namespace = untyped(refusal.resource_type), refusal.name, refusal.namespace or None
    # Of the subresources that are written, only `scale` is not the object itself.
    if refusal.subresource == "scale":
        return (
            await client.subresource(kind, name, "scale", namespace=namespace).get(Scale)
        ).to_json()
    return (await client.get(kind, name, namespace=namespace)).to_json()


def changed_fields(refusal: ReadOnlyError, stored: bytes) -> str:
    """The paths at which an update or a patch differs from the `stored` object."""
    wanted = json.loads(refusal.body or "{}")
    paths: Iterator[str]
    if isinstance(wanted, list):
        paths = (step["path"] for step in wanted if step["op"] != "test")
    else:
        paths = differing_fields(json.loads(stored), wanted, whole=refusal.method == "PUT")
    first = list(islice(paths, _MAX_FIELDS + 1))
    return ", ".join(first[:_MAX_FIELDS]) + (" and more" if len(first) > _MAX_FIELDS else "")
