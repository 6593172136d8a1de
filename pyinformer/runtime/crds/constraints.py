"""Adding `Schema` options, rules and defaults to the schema of a value."""

import operator
import re
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from pyinformer.api import Rule, Schema
from pyinformer.api.codec import encode
from pyinformer.runtime.crds.errors import DefinitionError

Node = dict[str, Any]
"""An OpenAPI schema, in wire form."""

INT_OR_STRING = "x-kubernetes-int-or-string"
KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
RULES = "x-kubernetes-validations"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
IS_REQUIRED = "is-required"
"""This key holds a value's `Schema(required=)` until its field is added. No CRD has it."""
PATCHES = "patches"
"""This key holds a value's `Schema(patch=)` until its CRD is finished. No CRD has it."""

_NUMBERS = ("integer", "number", "int-or-string")
_STRINGS = ("string", "int-or-string")
_SCALARS = (*_NUMBERS, "string", "boolean")
_SIZE_SUFFIXES = {
    "string": "Length",
    "int-or-string": "Length",
    "array": "Items",
    "object": "Properties",
}
_APPLIES_TO = {
    **dict.fromkeys(("minimum", "maximum", "exclusive_minimum", "exclusive_maximum"), _NUMBERS),
    **dict.fromkeys(("min_length", "max_length"), tuple(_SIZE_SUFFIXES)),
    **dict.fromkeys(("unique", "keys"), ("array",)),
    "pattern": _STRINGS,
    "format": ("string", "integer", "number"),
    "atomic": ("array", "object"),
    "keep_unknown": ("object",),
}


def type_of(node: Node) -> str:
    return str(node.get("type", "int-or-string" if INT_OR_STRING in node else "free-form"))


def add_rule(node: Node, rule: Rule, path: str) -> None:
    if not isinstance(rule, Rule):
        raise DefinitionError(path, f"expected a Rule, not {rule!r}")
    if type_of(node) == "free-form":
        raise DefinitionError(path, "a rule cannot see a value of type Any")
    members = {
        "rule": rule.expression,
        "message": rule.message,
        "messageExpression": rule.message_expression,
        "fieldPath": rule.field_path,
    }
    node.setdefault(RULES, []).append({name: text for name, text in members.items() if text})


def checked_patch(patch: object, path: str) -> Node:
    """A copy of `patch` as plain JSON."""
    try:
        return msgspec.json.decode(encode(patch), type=Node)
    except (TypeError, msgspec.ValidationError):
        raise DefinitionError(path, "a patch is a dict of JSON values") from None


def constrain(node: Node, schema: Schema, path: str) -> None:
    unset = vars(Schema())
    given = {name: value for name, value in vars(schema).items() if value is not unset[name]}
    found = type_of(node)
    for option, value in given.items():
        if found not in _APPLIES_TO.get(option, (found,)):
            raise DefinitionError(path, f"{option} does not apply to a value of type {found}")
        if option == "format" and not value:
            node.pop(option, None)
        elif option == "required":
            node[IS_REQUIRED] = value
        elif option == "patch":
            node.setdefault(PATCHES, []).append(checked_patch(value, path))
        elif option in ("description", "pattern", "format"):
            node[option] = value
        elif option.endswith("_length"):
            node[option[:3] + _SIZE_SUFFIXES[found]] = value
        elif option.endswith("imum"):
            bound = option.removeprefix("exclusive_")
            if bound != option and bound in given:
                raise DefinitionError(path, f"give {bound} or {option}, not both")
            node[bound] = value
            node.pop(f"exclusive{bound.title()}", None)
            if bound != option:
                node[f"exclusive{bound.title()}"] = True
    for end in "imum", *_SIZE_SUFFIXES.values():
        if f"min{end}" in node and node[f"min{end}"] > node.get(f"max{end}", float("inf")):
            raise DefinitionError(path, f"min{end} is greater than max{end}")
    if schema.keep_unknown:
        node[KEEP_UNKNOWN] = True
    _set_merge_strategy(node, schema, path)


def _set_merge_strategy(node: Node, schema: Schema, path: str) -> None:
    if schema.unique + schema.atomic + bool(schema.keys) > 1:
        raise DefinitionError(path, "give only one of unique, keys and atomic")
    if schema.atomic:
        node.pop(LIST_KEYS, None)
        node[LIST_TYPE if "items" in node else "x-kubernetes-map-type"] = "atomic"
    elif schema.unique:
        if type_of(node["items"]) not in _SCALARS:
            raise DefinitionError(path, "unique is for a list of scalars; give keys instead")
        node[LIST_TYPE] = "set"
    elif schema.keys:
        if isinstance(schema.keys, str):
            raise DefinitionError(path, f"keys is a list: write keys=[{schema.keys!r}]")
        item = node["items"]
        for key in schema.keys:
            member = item.get("properties", {}).get(key, {})
            if type_of(member) not in _SCALARS:
                raise DefinitionError(path, f"the items have no scalar {key!r} on the wire")
            # The server demands that each key is required or has a default.
            if "default" not in member and key not in item.get("required", ()):
                item.setdefault("required", []).append(key)
        node[LIST_TYPE], node[LIST_KEYS] = "map", list(schema.keys)


def set_default(node: Node, value: Any, path: str) -> None:
    if limit := limit_broken_by(value, node):
        raise DefinitionError(
            path,
            f"the default {value!r} does not meet the field's {limit}; "
            "for a field that may be left out, make the default EMPTY or None",
        )
    # The server validates a default before it fills in the nested ones.
    node["default"] = with_defaults(value, node)


@cache
def compiled(pattern: str) -> re.Pattern[str] | None:
    """An RE2 pattern in Python's dialect, or None if Python has no words for it."""

    def translated(found: re.Match[str]) -> str:
        if found["quoted"] is not None:
            return re.escape(found["quoted"])
        return r"\Z" if found[0] in ("$", r"\z") and "(?m" not in pattern else found[0]

    # Python's `$` also matches before a final newline.
    parts = r"\\Q(?P<quoted>.*?)\\E|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$"
    if "[:" not in pattern or ":]" not in pattern:
        with suppress(re.error):
            return re.compile(re.sub(parts, translated, pattern), re.ASCII)
    return None


def limit_broken_by(value: Any, node: Node) -> str | None:
    if value not in node.get("enum", [value]):
        return "choices"
    pattern = compiled(node.get("pattern", ""))
    if isinstance(value, str) and pattern and not pattern.search(value):
        return "pattern"
    if isinstance(value, str | list | dict):
        size, end = len(value), _SIZE_SUFFIXES.get(type_of(node), "")
    else:
        size, end = value, "imum"
    for limit, beyond in (f"min{end}", operator.lt), (f"max{end}", operator.gt):
        exclusive = f"exclusive{limit.title()}" in node
        if limit in node and (beyond(size, node[limit]) or (exclusive and size == node[limit])):
            return limit
    return None


def with_defaults(value: Any, node: Node) -> Any:
    """Fills in defaults at any depth, as the server does."""
    if isinstance(value, list):
        return [with_defaults(item, node.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    members, other = node.get("properties", {}), node.get("additionalProperties", {})
    defaults = {name: member["default"] for name, member in members.items() if "default" in member}
    return {
        name: with_defaults(item, members.get(name, other))
        for name, item in (defaults | value).items()
    }
