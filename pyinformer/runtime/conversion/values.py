"""JSON values, read by their schema as the server and the classes read them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from pyinformer.runtime.crds.constraints import (
    KEEP_UNKNOWN,
    LIST_KEYS,
    LIST_TYPE,
    Node,
    limit_broken_by,
    type_of,
)
from pyinformer.runtime.crds.schemas import EMBEDDED, WHEN_ABSENT

MISSING: Any = msgspec.UNSET
"""This stands for the value of a member that is absent."""

JSON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "int-or-string": (int, str),
}
_FORMATS = {"byte": bytes, "date-time": datetime}
INTEGER_BITS = {"int32": 32, "int64": 64}
_MAX_MATCHED = 4096
"""Python's patterns backtrack, unlike the server's, so a longer string is never tried."""


def text_of(value: Any) -> str:
    """Equal values have equal text."""
    return msgspec.json.encode(value, order="sorted").decode()


def member_of(node: Node, name: str) -> Node:
    """The schema of an object's member. It is empty for a free-form one."""
    if EMBEDDED in node and name == "metadata":
        return {}
    found: Node = node.get("properties", {}).get(name) or node.get("additionalProperties", {})
    return found


def key_of(item: Any, node: Node) -> str:
    """What identifies an item of a set, or of a list with keys."""
    if LIST_KEYS not in node or not isinstance(item, dict):
        return text_of(item)
    defaults = {key: member_of(node["items"], key).get(WHEN_ABSENT) for key in node[LIST_KEYS]}
    return text_of([item.get(key, default) for key, default in defaults.items()])


def has_keys(node: Node) -> bool:
    return node.get(LIST_TYPE) in ("map", "set")


def pruned(value: Any, node: Node) -> Any:
    """Drops what the server would: undeclared members, and nulls that the schema does not allow."""
    if isinstance(value, list) and "items" in node:
        return [pruned(item, node["items"]) for item in value]
    if not isinstance(value, dict) or type_of(node) != "object":
        return value
    keeps_all = KEEP_UNKNOWN in node or "additionalProperties" in node
    kept, declared = {}, node.get("properties", ())
    for name, each in value.items():
        if not keeps_all and name not in declared:
            continue
        if isinstance(each, (dict, list)):
            kept[name] = pruned(each, member_of(node, name))
        elif each is not None or not (member := member_of(node, name)) or member.get("nullable"):
            kept[name] = each
    return kept


def meaning(value: Any, node: Node) -> Any:
    """A form that is equal for values that a class reads alike, whichever defaults they state."""
    if value is MISSING:
        value = node.get(WHEN_ABSENT, MISSING)
    if isinstance(value, list) and "items" in node:
        return [meaning(item, node["items"]) for item in value]
    if not isinstance(value, dict) or type_of(node) != "object":
        return value
    members = {name: meaning(each, member_of(node, name)) for name, each in value.items()}
    return {n: each for n, each in members.items() if each != meaning(MISSING, member_of(node, n))}


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The path and the value of each scalar and each empty list."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from leaves(each, (*path, name))
    elif isinstance(value, list) and value:
        for index, each in enumerate(value):
            yield from leaves(each, (*path, index))
    else:
        yield path, value


def faults(value: Any, node: Node, *, is_whole: bool) -> Iterator[tuple[int, str]]:
    """Identifies each part that the schema refuses. Rules and most formats are not checked.

    Unless `is_whole`, members and items may be lacking.
    """
    if type_of(node) == "free-form" or (value is None and node.get("nullable")):
        return
    if type(value) not in JSON_TYPES[type_of(node)]:
        yield id(node), text_of(value)
    elif not isinstance(value, dict | list):
        if not _is_valid_scalar(value, node):
            yield id(node), text_of(value)
    elif (limit := limit_broken_by(value, node)) and (is_whole or limit.startswith("max")):
        yield id(node), limit
    elif isinstance(value, list):
        if has_keys(node) and len({key_of(item, node) for item in value}) < len(value):
            yield id(node), "unique"
        for item in value:
            yield from faults(item, node["items"], is_whole=is_whole)
    else:
        if is_whole:
            yield from ((id(node), name) for name in node.get("required", ()) if name not in value)
        for name, each in value.items():
            yield from faults(each, member_of(node, name), is_whole=is_whole)


def _is_valid_scalar(value: Any, node: Node) -> bool:
    stated = node.get("format", "")
    if isinstance(value, str):
        if "pattern" in node and len(value) > _MAX_MATCHED:
            return False
        try:
            msgspec.convert(value, _FORMATS.get(stated, str))
        except msgspec.ValidationError:
            return False
    elif type(value) is int and (value if value >= 0 else ~value).bit_length() >= INTEGER_BITS.get(
        stated, 64
    ):
        return False
    return limit_broken_by(value, node) is None
