"""The writes that a read-only client has withheld, for `pyinformer diff` and `kcm --shadow`.

A description names objects and fields, and never a value.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from pyinformer.api import ResourceType, Unstructured
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.client import Client, ReadOnlyError

_RBAC_VERBS = {"replace": "update", "delete_collection": "deletecollection"}
_MAX_FIELDS, _MAX_DEPTH = 10, 8
# These fields identify the object or are set by the server, so they are no change of ours.
_BOOKKEEPING = re.compile(r"apiVersion|kind|metadata\.(uid|resourceVersion|managedFields)")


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


def differing_fields(old: Any, new: Any, *, whole: bool) -> Iterator[str]:
    paths = _differences(old, new, "", whole, _MAX_DEPTH)
    return (path for path in paths if not _BOOKKEEPING.match(path))


def _differences(old: Any, new: Any, path: str, whole: bool, depth: int) -> Iterator[str]:
    """Yields the paths at which `new` differs from `old`. An empty value equals an absent one.

    With `whole`, `new` is a full object, so a member that it lacks counts as removed.
    """
    if old == new or not (old or new):
        return
    if depth and isinstance(old or {}, dict) and isinstance(new or {}, dict) and new is not None:
        old, new = old or {}, new or {}
        for name in sorted({*new, *(old if whole else ())}):
            inner = _joined(".", path, name)
            yield from _differences(old.get(name), new.get(name), inner, whole, depth - 1)
    elif depth and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{index}]", whole, depth - 1)
    else:
        yield path
