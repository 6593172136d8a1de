"""Telling from a cached object that a server-side apply would change nothing.

That is so if our entry in `managedFields` lists exactly the fields of the body, and each of them
has the body's value. The first means that the apply would remove no field and take none over.
Wherever the server may have rewritten a value, it merely looks different, and the apply is sent.
"""

from typing import Any

import msgspec

from pyinformer.api import DecodeError, Resource
from pyinformer.api.internal import is_built_in, kept_managed_fields
from pyinformer.runtime.controller.children.managed_fields import Fields, canonical, entries_of

# Comparing more fields would hold up the event loop for longer than the request does.
_MAX_BYTES = 64 * 1024
_ABSENT = object()


def is_applied(wanted: Resource, cached: Resource, field_manager: str) -> bool:
    if len(kept_managed_fields(cached)) > _MAX_BYTES:
        return False
    version = wanted.resource_type.api_version
    try:
        for entry in (entries := entries_of(cached)):
            if entry.is_apply_of(field_manager) and entry.api_version == version:
                fields, drops_zeros = entry.fields_v1, is_built_in(type(wanted))
                if any(_reaches_below(e.fields_v1, fields) for e in entries if e is not entry):
                    return False
                return _matches(_tracked(wanted), cached.to_dict(), fields, drops_zeros)
    except (DecodeError, msgspec.DecodeError, RecursionError):
        pass  # The server can judge what cannot be read here.
    return False


def _reaches_below(theirs: Fields, ours: Fields) -> bool:
    """Whether they own a part of one of our leaves, which we then applied empty and not atomic."""
    if not ours.keys() - {"."}:
        return bool(theirs.keys() - {"."})
    return any(_reaches_below(theirs[name], ours[name]) for name in theirs.keys() & ours.keys())


def _tracked(obj: Resource) -> dict[str, Any]:
    """The body without the identity of the object, which no manager owns."""
    body = obj.to_dict()
    metadata = body.pop("metadata", {})
    del body["apiVersion"], body["kind"]
    if others := {k: v for k, v in metadata.items() if k not in ("name", "namespace")}:
        body["metadata"] = others
    return body


def _matches(wanted: Any, live: Any, fields: Fields, drops_zeros: bool) -> bool:
    children = {name: node for name, node in fields.items() if name != "."}
    if not children:
        return _is_same(wanted, live, drops_zeros)
    if isinstance(wanted, dict) and isinstance(live, dict):
        return len(wanted) == len(children) and all(
            f"f:{name}" in children
            and _matches(value, live.get(name, _ABSENT), children[f"f:{name}"], drops_zeros)
            for name, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        # An apply also puts its own items in its own order.
        ours = _own_items(live, children)
        return len(wanted) == len(ours) == len(children) and all(
            _matches(item, *theirs, drops_zeros) for item, theirs in zip(wanted, ours, strict=True)
        )
    return False


def _is_same(wanted: Any, live: Any, drops_zeros: bool) -> bool:
    if live is _ABSENT:
        # A field that is still ours, and yet absent, was applied as a zero that Go leaves out.
        return drops_zeros and wanted in (False, "", [])
    return canonical(wanted) == canonical(live)


def _own_items(live: list[Any], children: Fields) -> list[tuple[Any, Fields]]:
    """The items of `live` that `children` lists, in order, each with its node."""
    nodes = {canonical(msgspec.json.decode(name[2:])): node for name, node in children.items()}
    first = next(iter(children))
    keys: list[Any] = live
    if first.startswith("k:"):
        names = msgspec.json.decode(first[2:], type=dict[str, Any])
        keys = [{n: item.get(n) for n in names} if isinstance(item, dict) else {} for item in live]
    pairs = zip(live, map(canonical, keys), strict=True)
    return [(item, nodes[key]) for item, key in pairs if key in nodes]
