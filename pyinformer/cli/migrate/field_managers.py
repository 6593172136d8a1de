"""Moving the entries of `managedFields` out of versions that are about to be removed.

Server-side apply converts an object to the version of each entry. If the CRD no longer has one of
them, every apply of that object fails.
"""

from collections.abc import Collection
from typing import Any

from pyinformer.api import PartialObjectMetadata


def moved_entries(obj: PartialObjectMetadata, lasting: Collection[str], to: str) -> dict[str, Any]:
    """The change of the metadata that leaves every entry in one of the `lasting` API versions."""
    entries = obj.metadata.to_dict().get("managedFields") or []
    if all(entry["apiVersion"] in lasting for entry in entries):
        return {}
    moved: dict[tuple[str | None, ...], dict[str, Any]] = {}
    for entry in entries:
        if entry["apiVersion"] not in lasting:
            entry["apiVersion"] = to
        # The server would keep only one of two entries that agree in all of these.
        key = tuple(map(entry.get, ("manager", "operation", "subresource", "apiVersion")))
        if twin := moved.get(key):
            entry["fieldsV1"] = _union(twin["fieldsV1"], entry["fieldsV1"])
        moved[key] = entry
    return {"managedFields": list(moved.values())}


def _union(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    """An empty set stands for the field itself, which is written "." beside its children."""
    if not (a and b):
        return {".": {}, **a, **b} if a or b else {}
    return a | b | {name: _union(a[name], b[name]) for name in a.keys() & b.keys()}
