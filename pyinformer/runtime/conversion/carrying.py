"""Carrying what a version cannot hold in the annotations of the converted object.

Each change has an annotation of its own, because server-side apply tells that a field has left a
manifest only by which keys the converted object has.

Anyone who may write the object may write its annotations, but not its status. So a version that
lacks part of the status also gets that part in a member of its status, which outweighs them.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from pyinformer.api.codec import MALFORMED
from pyinformer.api.internal import raw_members, with_members
from pyinformer.api.splitting import split_object
from pyinformer.runtime.conversion.changes import Change
from pyinformer.runtime.conversion.direction import Object
from pyinformer.runtime.conversion.values import text_of
from pyinformer.runtime.crds.versions import CARRIED_STATUS, Kind

_MAX_BYTES = 256 * 1024
"""The server's limit on an object's annotations together."""

_DOMAIN = ".conversion.pyinformer/"
_HEAD = "apiVersion", "kind", "metadata"
_decode_change = msgspec.json.Decoder(Change).decode


class WouldLoseData(Exception):
    """The message holds none of the object's values, so the requester may see it."""


def _prefix(kind: Kind) -> str:
    return kind.resource_type.version + _DOMAIN


def _complete(kind: Kind) -> str:
    """The key that says whether everything was carried."""
    return f"{_prefix(kind)}complete"


def _entries(changes: Iterable[Change], kind: Kind) -> dict[str, str]:
    def key(change: Change) -> str:
        return _prefix(kind) + hashlib.sha256(text_of(change.path).encode()).hexdigest()[:12]

    return {key(change): text_of(change) for change in changes}


def _changes(entries: Mapping[str, Any], kind: Kind) -> list[Change]:
    """An entry that cannot be read was not written by a conversion, and is passed over."""
    found, prefix = [], _prefix(kind)
    for key, text in entries.items():
        if key.startswith(prefix) and isinstance(text, str):
            with suppress(*MALFORMED):
                found.append(_decode_change(text))
    return [change for change in found if change.path and change.path[0] not in _HEAD]


def _of_status(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.path[0] == "status"]


def _with_map(obj: Object, name: str, entries: Mapping[str, str]) -> Object:
    """A copy with these labels or annotations."""
    if entries == getattr(obj.metadata, name):
        return obj
    changed: dict[str, Any] = {name: entries or None}
    return obj.replace(metadata=obj.metadata.replace(**changed))


def _status_of(obj: Object) -> dict[str, msgspec.Raw] | None:
    raw = raw_members(obj).get("status")
    return split_object(raw) if raw and memoryview(raw)[0] == ord("{") else None


def _with_status(obj: Object, members: Mapping[str, Any]) -> Object:
    return with_members(obj, {"status": msgspec.Raw(msgspec.json.encode(members))})


def with_entries_of(original: Object, obj: Object) -> Object:
    entries = {key: text for key, text in original.metadata.annotations.items() if _DOMAIN in key}
    return _with_map(obj, "annotations", {**obj.metadata.annotations, **entries})


def is_incomplete(obj: Object, kind: Kind) -> bool:
    """Whether `obj` lacks data of the version `kind` that could not be carried."""
    places = obj.metadata.annotations, obj.metadata.labels
    return any(each.get(_complete(kind)) == "false" for each in places)


def unpacked(obj: Object, kind: Kind, *, in_status: bool) -> tuple[Object, list[Change]]:
    """The object without what it carries for `kind` or for its own version, and the former."""
    changes, ours = _changes(obj.metadata.annotations, kind), (_prefix(kind), _prefix(type(obj)))
    for name in "annotations", "labels":
        entries = getattr(obj.metadata, name).items()
        obj = _with_map(obj, name, {k: each for k, each in entries if not k.startswith(ours)})
    if not in_status:
        return obj, changes
    others = [change for change in changes if change.path[0] != "status"]
    if (status := _status_of(obj)) is None:
        return obj, others
    # Only a write of the status can drop the member, and that cannot change the annotations.
    if (member := status.pop(CARRIED_STATUS, None)) is None:
        return obj, changes
    entries = msgspec.json.decode(member, type=dict[str, Any] | None) or {}
    return _with_status(obj, status), [*others, *_of_status(_changes(entries, kind))]


def _fits(annotations: Mapping[str, str]) -> bool:
    return sum(len(key) + len(text.encode()) for key, text in annotations.items()) <= _MAX_BYTES


def packed_for_storage(obj: Object, changes: Sequence[Change], kind: Kind) -> Object:
    annotations = {**obj.metadata.annotations, **_entries(changes, kind)}
    if changes and not _fits(annotations):
        raise WouldLoseData(
            f"what only {kind.resource_type.version} can hold does not fit into its annotations"
        )
    return _with_map(obj, "annotations", annotations)


def packed_for_reading(
    obj: Object, changes: Sequence[Change] | None, kind: Kind, *, in_status: bool
) -> Object:
    """If `changes` is None or too large, the object is marked, so that it is not written back.

    Failing here would fail every list that holds the object.
    """
    if in_status and ((status := _status_of(obj)) is not None or _of_status(changes or ())):
        member = _entries(_of_status(changes or ()), kind)
        obj = _with_status(obj, {**(status or {}), CARRIED_STATUS: member})
    own, key = obj.metadata.annotations, _complete(kind)
    if changes is not None and not changes:
        return obj
    if changes and _fits(whole := {**own, **_entries(changes, kind), key: "true"}):
        return _with_map(obj, "annotations", whole)
    if _fits(marked := {**own, key: "false"}):
        return _with_map(obj, "annotations", marked)
    return _with_map(obj, "labels", {**obj.metadata.labels, key: "false"})
