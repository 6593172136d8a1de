"""Reading and rewriting `managedFields`, the server's record of who has set which field."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from pyinformer.api import Resource
from pyinformer.api.internal import kept_managed_fields, with_managed_fields_apart
from pyinformer.client import Client, NotFound

T = TypeVar("T", bound=Resource)

Fields = dict[str, Any]
"""A node of `fieldsV1`. `f:` names a member, `k:` a keyed item and `v:` an item of a set. The node
itself is owned if it is empty or has the entry `.`."""

Path = tuple[str, ...]
"""The names that lead to one node."""

# A port is the one built-in item whose key has a default.
_KEY_DEFAULTS = {"protocol": "TCP"}


class Entry(msgspec.Struct, rename="camel", omit_defaults=True):
    manager: str = ""
    operation: str = ""
    api_version: str = ""
    time: str | None = None
    fields_type: str = ""
    fields_v1: Fields = {}
    subresource: str = ""

    def is_apply_of(self, field_manager: str) -> bool:
        return (self.manager, self.operation, self.subresource) == (field_manager, "Apply", "")

    @property
    def paths(self) -> set[Path]:
        return set(_paths(self.fields_v1, ()))


_decode_entries = msgspec.json.Decoder(list[Entry]).decode


def entries_of(obj: Resource) -> list[Entry]:
    """It is empty for a cached object that this manager has never applied."""
    with suppress(msgspec.DecodeError, RecursionError):
        return _decode_entries(kept_managed_fields(obj) or b"[]")
    return []


async def read_with_managers(client: Client, obj: T) -> T | None:
    """The live object of that name, for which `entries_of` works, or None if there is none."""
    try:
        live = await client.get(type(obj), obj.name, namespace=obj.namespace, managed_fields=True)
    except NotFound:
        return None
    return with_managed_fields_apart(live)


async def write_entries(client: Client, stored: T, entries: list[Entry]) -> T:
    """Raises `Conflict` if the object has changed since `stored`."""
    metadata = {"resourceVersion": stored.resource_version, "managedFields": entries}
    patch = {"metadata": msgspec.to_builtins(metadata)}
    return await client.patch(type(stored), stored.name, patch, namespace=stored.namespace)


def canonical(value: Any) -> str:
    """Unlike Python's values, these tell `true` from `1`."""
    return msgspec.json.encode(value, order="sorted").decode()


def _spelled_once(name: str) -> str:
    """Go escapes other characters in an item's key than `canonical` does."""
    return name[:2] + canonical(msgspec.json.decode(name[2:])) if name[0] in "kv" else name


def _paths(fields: Fields, above: Path) -> Iterator[Path]:
    for name, node in fields.items():
        if name != ".":
            path = (*above, _spelled_once(name))
            if not node or "." in node:
                yield path
            yield from _paths(node, path)


def as_fields(paths: Iterable[Path]) -> Fields:
    root: Fields = {}
    owned: list[Fields] = []
    for path in paths:
        node = root
        for name in path:
            node = node.setdefault(name, {})
        owned.append(node)
    for node in filter(None, owned):
        node["."] = {}
    return root


def parts_of(value: Any, fields: Fields) -> dict[str, Any]:
    """The members or items of `value`, by their names in a path.

    Only `fields` can tell how a list is keyed. One of which it names no item has no parts.
    """
    if isinstance(value, dict):
        return {f"f:{name}": member for name, member in value.items()}
    sample = next((name for name in fields if name[0] in "kv"), None)
    if not isinstance(value, list) or sample is None:
        return {}
    if sample[0] == "v":
        return {f"v:{canonical(item)}": item for item in value}
    keys = msgspec.json.decode(sample[2:])
    return {
        f"k:{canonical({key: item.get(key, _KEY_DEFAULTS.get(key)) for key in keys})}": item
        for item in value
        if isinstance(item, dict)
    }


def set_by(body: Any, paths: Collection[Path]) -> set[Path]:
    """Those of `paths` at which `body` has a value."""

    def walk(value: Any, fields: Fields, above: Path) -> Iterator[Path]:
        for name, part in parts_of(value, fields).items():
            if name in fields:
                yield (path := (*above, name))
                yield from walk(part, fields[name], path)

    return set(walk(body, as_fields(paths), ())).intersection(paths)


def at_or_below(tops: Collection[Path], paths: Iterable[Path]) -> set[Path]:
    return {path for path in paths if any(path[: n + 1] in tops for n in range(len(path)))}


def with_paths(entry: Entry, paths: Collection[Path]) -> list[Entry]:
    """The entry with exactly these fields, or no entry if there are none."""
    changed = msgspec.structs.replace(entry, fields_type="FieldsV1", fields_v1=as_fields(paths))
    return [changed] if paths else []


def own_entry(entries: Iterable[Entry], field_manager: str, body: Resource) -> Entry:
    """The entry of that manager's applies, which is a new one if it has made none."""
    blank = Entry(field_manager, "Apply", body.resource_type.api_version)
    return next((entry for entry in entries if entry.is_apply_of(field_manager)), blank)


def described(path: Path) -> str:
    """The path as people write it, such as `spec.ports[port=80,protocol=TCP].name`."""

    def step(name: str) -> str:
        if name[0] == "k":
            keys = msgspec.json.decode(name[2:])
            return f"[{','.join(f'{key}={value}' for key, value in keys.items())}]"
        return f".{name[2:]}" if name[0] == "f" else f"[{name[2:]}]"

    return "".join(map(step, path)).removeprefix(".")
