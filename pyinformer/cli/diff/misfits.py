"""The parts of a stored object that a CRD's schema would drop or refuse.

The server can check an object only against a schema that is installed, so these are its rules for
pruning and validation, applied here.
"""

import operator
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pyinformer.cli.diff.patterns import matches
from pyinformer.runtime.conversion.values import INTEGER_BITS, JSON_TYPES, text_of

Schema = dict[str, Any]
Effect = Literal["drop", "refuse", "unchecked"]

_SIZE_BOUNDS: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_OF_EVERY_RESOURCE = "apiVersion", "kind", "metadata"
_UNCHECKED = "allOf", "anyOf", "oneOf", "not"


class Misfit(NamedTuple):
    """The reason quotes the schema, and never the object."""

    path: str
    effect: Effect
    reason: str


def misfits(obj: dict[str, Any], schema: Schema) -> set[Misfit]:
    return set(_walk(obj, {**schema, "x-kubernetes-embedded-resource": True}, ""))


def _below(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _walk(value: Any, schema: Schema, path: str) -> Iterator[Misfit]:
    if value is None and (schema.get("nullable") or "default" in schema):
        return
    expected = "int-or-string" if schema.get("x-kubernetes-int-or-string") else schema.get("type")
    if expected and type(value) not in JSON_TYPES[expected]:
        yield Misfit(path, "refuse", f"must be of type {expected}")
        return
    yield from (Misfit(path, "refuse", reason) for reason in _broken_bounds(value, schema))
    yield from (Misfit(path, "unchecked", reason) for reason in _for_the_server(value, schema))
    pattern = schema.get("pattern")
    if pattern and isinstance(value, str) and not (is_met := matches(pattern, value)):
        yield Misfit(path, "unchecked" if is_met is None else "refuse", f"must match {pattern}")
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, schema.get("items") or {}, f"{path}[*]")
    elif isinstance(value, dict) and schema:
        yield from _walk_members(value, schema, path)


def _member_schema(schema: Schema, name: str) -> Schema:
    found = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    return found if isinstance(found, dict) else {}


def _walk_members(value: dict[str, Any], schema: Schema, path: str) -> Iterator[Misfit]:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    value = {
        name: member
        for name, member in value.items()
        # The server takes a null for an absent member, unless the schema allows it.
        if member is not None or _member_schema(schema, name).get("nullable")
    }
    for name in schema.get("required", ()):
        if name not in value and "default" not in properties.get(name, ()):
            yield Misfit(_below(path, name), "refuse", "is required")
    for name, member in value.items():
        if name in _OF_EVERY_RESOURCE and schema.get("x-kubernetes-embedded-resource"):
            found = _walk(member, properties.get(name, {}), _below(path, name))
            yield from (each for each in found if each.effect != "drop")
        elif name in properties:
            yield from _walk(member, properties[name], _below(path, name))
        elif isinstance(others, dict):
            yield from _walk(member, others, _below(path, "*"))
        elif not (others or schema.get("x-kubernetes-preserve-unknown-fields")):
            yield Misfit(_below(path, name), "drop", "is not in the schema")


def _broken_bounds(value: Any, schema: Schema) -> Iterator[str]:
    if (choices := schema.get("enum")) and value not in choices:
        yield f"must be one of {', '.join(map(text_of, choices))}"
    if type(value) in (int, float):
        yield from _broken_by_number(value, schema)
    elif size := _SIZE_BOUNDS.get(type(value)):
        for keyword, is_past in (f"min{size}", operator.lt), (f"max{size}", operator.gt):
            if keyword in schema and is_past(len(value), schema[keyword]):
                yield f"must meet {keyword} {schema[keyword]}"
    if isinstance(value, list) and schema.get("x-kubernetes-list-type") in ("set", "map"):
        keys = schema.get("x-kubernetes-list-map-keys")
        identities = {
            text_of([item.get(key) for key in keys] if keys and type(item) is dict else item)
            for item in value
        }
        if len(identities) < len(value):
            yield f"must not repeat {', '.join(keys) if keys else 'an item'}"


def _broken_by_number(value: float, schema: Schema) -> Iterator[str]:
    for keyword, is_past in ("minimum", operator.lt), ("maximum", operator.gt):
        is_exclusive = schema.get(f"exclusive{keyword.title()}")
        bound = schema.get(keyword)
        if bound is not None and (is_past(value, bound) or (is_exclusive and value == bound)):
            yield f"must meet the {'exclusive ' if is_exclusive else ''}{keyword} {bound}"
    if (step := schema.get("multipleOf")) and abs(value / step - round(value / step)) > 1e-9:
        yield f"must be a multiple of {step}"
    bits = INTEGER_BITS.get(schema.get("format", ""))
    if bits and not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
        yield f"must fit in {bits} bits"


def _for_the_server(value: Any, schema: Schema) -> Iterator[str]:
    """Yields the checks that only the server can make."""
    for each in schema.get("x-kubernetes-validations", ()):
        yield f"must pass the rule {each['rule']}"
    if not schema.get("x-kubernetes-int-or-string"):
        yield from (
            f"must meet {word} {text_of(schema[word])}" for word in _UNCHECKED if word in schema
        )
    if isinstance(value, str) and schema.get("format", "password") != "password":
        yield f"must have the format {schema['format']}"
