"""Decoding of what the server sends: one object, a page of a list, a watch event.

This is the hot path. One scan of the bytes finds the sections and the object's identity, and the
sections are then copied out of the network buffer, undecoded. Anything that this scan does not
expect, such as an unknown member or an ERROR event, takes a slower way that keeps everything.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

import msgspec
from msgspec import Raw

from pyinformer.api.codec import EMPTY_OBJECT, MALFORMED, NULL, DecodeError, encode
from pyinformer.api.dynamic import Unstructured
from pyinformer.api.fields import NEEDS_ESCAPES
from pyinformer.api.kinds import Draft, Resource, owners_in
from pyinformer.api.meta.v1 import ListMeta, Status
from pyinformer.api.splitting import split_array, split_object

T = TypeVar("T", bound=Resource)

_IDENTITY = ("name", "namespace", "uid", "resourceVersion")


def _struct(name: str, fields: dict[str, tuple[Any, Any]]) -> Any:
    """A Struct of wire name -> (type, default) that refuses any other member."""
    attributes = {wire: wire if wire.isalpha() else f"_{n}" for n, wire in enumerate(fields)}
    return msgspec.defstruct(
        name,
        [(attributes[wire], *declared) for wire, declared in fields.items()],
        rename={attribute: wire for wire, attribute in attributes.items()},
        gc=False,
        kw_only=True,
        omit_defaults=True,
        forbid_unknown_fields=True,
    )


# The members are in the order in which the server writes them, which decodes fastest.
_METADATA = (
    "name generateName namespace selfLink uid resourceVersion generation creationTimestamp "
    "deletionTimestamp deletionGracePeriodSeconds labels annotations ownerReferences finalizers "
    "managedFields"
)
_Metadata = _struct(
    "Metadata",
    {wire: (str, "") if wire in _IDENTITY else (Raw, None) for wire in _METADATA.split()},
)


class _Page(msgspec.Struct, gc=False):
    metadata: Raw = EMPTY_OBJECT
    items: list[Raw] | None = None


_MANAGED_FIELDS = b',"managedFields":['
_APPLY = b'"operation":"Apply"'
_MIN_BYTES_TO_CUT = 2000
_CUT_MARK = Raw(b"[0]")
_UNEXPECTED = (msgspec.DecodeError, RecursionError)
_decode_page = msgspec.json.Decoder(_Page).decode
_encode_metadata = msgspec.json.Encoder().encode


_Scan = Callable[[Raw | bytes], Any]


@lru_cache(maxsize=256)
def _scanners(sections: tuple[str, ...]) -> tuple[_Scan, _Scan, tuple[str, ...]]:
    """The scans of an object and of an event, and the attribute that holds each section.

    They are slow to make, and hundreds of kinds may have the same sections.
    """
    head = _struct(
        "Head",
        {
            **dict.fromkeys(["kind", "apiVersion"], (Raw, None)),
            "metadata": (_Metadata, msgspec.NODEFAULT),
            **dict.fromkeys(sections, (Raw, None)),
        },
    )
    event = _struct(
        "Event", {"type": (str, msgspec.NODEFAULT), "object": (head, msgspec.NODEFAULT)}
    )
    scan_object, scan_event = (msgspec.json.Decoder(each).decode for each in (head, event))
    return scan_object, scan_event, head.__struct_fields__[3:]


class WireDecoder(Generic[T]):
    """Decodes objects of one kind. No result keeps a reference to the input.

    If an object has been applied, and one of its field managers has a name that begins with
    `own_managers`, its `managedFields` are kept apart from its JSON, so that no write sends them
    back.
    """

    def __init__(self, kind: type[T], managed_fields: bool, own_managers: str) -> None:
        self._kind = kind
        self._managed_fields = managed_fields
        self._own_mark = b'"manager":' + encode(own_managers)[:-1] if own_managers else b""
        names = (f.wire for f in kind._fields.values() if f.wire != "metadata")
        sections = [name for name in names if not NEEDS_ESCAPES.search(name)]
        if issubclass(kind, Unstructured):
            sections = ["spec", "status", "data"]
        self._scan_object, self._scan_event, attributes = _scanners(tuple(sections))
        self._build = self._builder(tuple(zip(sections, attributes, strict=True)))

    def _builder(self, sections: tuple[tuple[str, str], ...]) -> Callable[[Any], T]:
        kind, managed_fields, own_mark = self._kind, self._managed_fields, self._own_mark
        draft, intern = Draft, sys.intern

        def build(head: Any) -> Any:
            obj, metadata = draft(), head.metadata
            if own_mark and (managed := metadata.managedFields) is not None:
                entries = bytes(managed)
                if own_mark in entries and _APPLY in entries:
                    obj._kept_managed_fields = entries
            if not managed_fields:
                metadata.managedFields = None
            members = {"metadata": Raw(_encode_metadata(metadata))}
            for wire, attribute in sections:
                raw = getattr(head, attribute)
                if raw is not None:
                    members[wire] = raw.copy()
            obj._members = members
            name = obj.name = metadata.name
            namespace = obj.namespace = intern(metadata.namespace)
            obj.key = f"{namespace}/{name}" if namespace else name  # object_key, inlined.
            obj.uid = metadata.uid
            obj.resource_version = metadata.resourceVersion
            owners = metadata.ownerReferences
            obj.controller_ref, obj.owner_refs = (
                (None, ()) if owners is None else owners_in(bytes(owners))
            )
            obj.__class__ = kind
            return obj

        return build

    def _build_slowly(self, data: Raw | bytes) -> T:
        members = {name: raw.copy() for name, raw in split_object(data).items()}
        members.pop("apiVersion", None)
        members.pop("kind", None)
        entries = b""
        if not self._managed_fields and members.get("metadata", NULL) != NULL:
            metadata = split_object(members["metadata"])
            entries = bytes(metadata.pop("managedFields", b""))
            members["metadata"] = Raw(encode(metadata))
        obj = self._kind._from_members(members)
        if self._own_mark and self._own_mark in entries and _APPLY in entries:
            object.__setattr__(obj, "_kept_managed_fields", entries)
        return obj

    def _decode_error(self, what: str, error: Exception) -> DecodeError:
        return DecodeError(f"cannot read {what} of {self._kind.resource_type}: {error}")

    def object(self, data: Raw | bytes) -> T:
        try:
            try:
                return self._build(self._scan_object(data))
            except _UNEXPECTED:
                return self._build_slowly(data)
        except MALFORMED as error:
            raise self._decode_error("an object", error) from None

    def page(self, data: bytes) -> tuple[ListMeta, list[Raw]]:
        """Split a list. The items are views, for `object` to decode one by one."""
        if page := self.ordinary_page(data):
            return page
        try:
            members = split_object(data)
            items = split_array(members.get("items", b"[]"))
        except MALFORMED as error:
            raise self._decode_error("a list", error) from None
        return ListMeta._from_raw(members.get("metadata", EMPTY_OBJECT).copy()), items

    def ordinary_page(self, data: bytes) -> tuple[ListMeta, list[Raw]] | None:
        """Like `page`, but returns None for JSON that needs the slower, masked split."""
        try:
            page = _decode_page(data)
        except MALFORMED:
            return None
        return ListMeta._from_raw(page.metadata.copy()), page.items or []

    def event(self, line: bytes) -> tuple[str, Any]:
        """An event's type and its object, which for an ERROR is a `Status`."""
        # managedFields is about half of an event, so its contents are replaced with `0` up to the
        # next `]` before the scan. A wrong cut is always detected: a `]` in a string or an inner
        # array leaves invalid JSON, and a cut outside the metadata leaves `metadata.managedFields`
        # different from `_CUT_MARK`.
        may_cut = len(line) > _MIN_BYTES_TO_CUT and not self._managed_fields
        if may_cut and (start := line.find(_MANAGED_FIELDS)) > 0:
            start += len(_MANAGED_FIELDS)
            try:
                end = line.index(b"]", start)
                if not self._own_mark or line.find(self._own_mark, start, end) < 0:
                    event = self._scan_event(b"0".join((line[:start], line[end:])))
                    if event.object.metadata.managedFields == _CUT_MARK:
                        return event.type, self._build(event.object)
            except MALFORMED:
                pass
        try:
            try:
                event = self._scan_event(line)
                if event.type != "ERROR":
                    return event.type, self._build(event.object)
            except _UNEXPECTED:
                pass
            members = split_object(line)
            kind = msgspec.json.decode(members.get("type", NULL), type=str)
            obj = members.get("object", NULL)
            return kind, Status.from_json(bytes(obj)) if kind == "ERROR" else self._build_slowly(
                obj
            )
        except MALFORMED as error:
            raise self._decode_error("a watch event", error) from None


@lru_cache(maxsize=512)
def _cached_decoder(kind: Any, managed_fields: bool, own_managers: str) -> WireDecoder[Any]:
    return WireDecoder(kind, managed_fields, own_managers)


def decoder_for(
    kind: type[T], managed_fields: bool = False, own_managers: str = ""
) -> WireDecoder[T]:
    return _cached_decoder(cast(Any, kind), managed_fields, own_managers)
