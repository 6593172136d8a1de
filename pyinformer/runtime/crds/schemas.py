"""Building a structural schema from annotations."""

import enum
import inspect
import types
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any, Literal, NewType, Self, Union, get_args, get_origin

import msgspec

from pyinformer.api import CustomResource, Model, Quantity, Resource, Rule, Schema, Unstructured
from pyinformer.api.custom import ABSENT
from pyinformer.api.fields import EMPTY, REQUIRED, Field
from pyinformer.api.internal import crd_options, fields_of
from pyinformer.api.meta.v1 import Condition
from pyinformer.runtime.crds.constraints import (
    INT_OR_STRING,
    IS_REQUIRED,
    KEEP_UNKNOWN,
    RULES,
    Node,
    add_rule,
    constrain,
    set_default,
    type_of,
)
from pyinformer.runtime.crds.errors import DefinitionError

EMBEDDED = "x-kubernetes-embedded-resource"
WHEN_ABSENT = "when-absent"
"""This key holds what a class reads for an absent field. No CRD has it."""
_INT_OR_STRING_SCHEMA: Node = {
    INT_OR_STRING: True,
    "anyOf": [{"type": "integer"}, {"type": "string"}],
}
_QUANTITY_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3}|[KMGTPE]i|[numkMGTPE])?$"
_LEAVES: dict[Any, Node] = {
    str: {"type": "string"},
    int: {"type": "integer", "format": "int64"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    bytes: {"type": "string", "format": "byte"},
    datetime: {"type": "string", "format": "date-time"},
    Quantity: {**_INT_OR_STRING_SCHEMA, "pattern": _QUANTITY_PATTERN, "maxLength": 100},
    Any: {KEEP_UNKNOWN: True, "nullable": True},
}
_SCALAR_UNIONS = {
    frozenset({int, str}): _INT_OR_STRING_SCHEMA,
    frozenset({int, float}): _LEAVES[float],
}


@dataclass(frozen=True)
class _Place:
    """The field that is being described, and the classes that enclose it."""

    path: str
    within: tuple[type, ...] = ()
    defaults: bool = True
    with_absent_values: bool = False

    def at(self, step: str) -> Self:
        return replace(self, path=self.path + step)

    def error(self, problem: str) -> DefinitionError:
        return DefinitionError(self.path, problem)


def schema_of(model: type[Model], *, with_absent_values: bool = False) -> Node:
    return _model(model, _Place(model.__name__, with_absent_values=with_absent_values))


def schema_of_type(annotation: Any) -> Node:
    return _value(annotation, _Place(_name(annotation)))


def _is_generated(model: type) -> bool:
    return model.__module__.startswith("pyinformer.api.")


def _name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else repr(annotation)


def _value(annotation: Any, place: _Place) -> Node:
    origin, args = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(annotation, NewType):
        return _value(annotation.__supertype__, place)
    if origin is Annotated:
        node = _value(args[0], place)
        for note in args[1:]:
            if isinstance(note, Schema):
                constrain(node, note, place.path)
            elif isinstance(note, Rule):
                add_rule(node, note, place.path)
        return node
    if origin is Literal:
        return _choices(args, place)
    if origin in (Union, types.UnionType):
        return _union(args, place)
    if origin in (Sequence, list, tuple):
        if origin is tuple and args and args[1:] != (...,):
            raise place.error("the items of a list have one type: use tuple[X, ...] or a Model")
        return _list(args[0] if args else Any, place)
    if origin in (Mapping, dict):
        key, value = args if len(args) == 2 else (str, Any)
        return _map(key, value, place)
    if isinstance(origin, type) and issubclass(origin, Model):
        return _model(origin, place)
    if isinstance(origin, type) and issubclass(origin, enum.Enum):
        return _described(_choices([choice.value for choice in origin], place), origin)
    if isinstance(origin, type) and origin in _LEAVES:
        return deepcopy(_LEAVES[origin])
    hint = "; use a list with Schema(unique=True)" if origin in (set, frozenset) else ""
    raise place.error(f"{_name(annotation)} is not a type that a schema can describe{hint}")


def _scalars(options: Sequence[Any], place: _Place) -> Node:
    distinct = list(dict.fromkeys(options))
    if len(distinct) == 1 and distinct[0] in (str, int, float, bool):
        return deepcopy(_LEAVES[distinct[0]])
    if frozenset(distinct) in _SCALAR_UNIONS:
        return deepcopy(_SCALAR_UNIONS[frozenset(distinct)])
    raise place.error(
        f"a structural schema cannot say {' | '.join(map(_name, distinct)) or 'nothing'}; "
        "use int | str, a Model with an optional field for each case, or Any"
    )


def _choices(values: Sequence[Any], place: _Place) -> Node:
    present = [value for value in values if value is not None]
    node = _scalars([type(value) for value in present], place) | {"enum": present}
    return node | {"nullable": True} if None in values else node


def _union(options: Sequence[Any], place: _Place) -> Node:
    present = [option for option in options if option is not type(None)]
    literals = [option for option in present if get_origin(option) is Literal]
    values = [value for literal in literals for value in get_args(literal)]
    if len(present) == 1:
        node = _value(present[0], place)
    elif literals == present:
        node = _choices(values, place)
    else:
        others = [option for option in present if option not in literals]
        node = _scalars([*others, *map(type, values)], place)
        if values and set(others) == {int} and INT_OR_STRING in node:
            # A pattern restricts only strings, whereas an enum would refuse every number.
            words = (f"\\Q{value}\\E" for value in values if isinstance(value, str))
            node["pattern"] = f"^({'|'.join(words)})$"
    return node | {"nullable": True} if len(present) < len(options) else node


def _element(annotation: Any, place: _Place) -> Node:
    node = _value(annotation, place.at("[*]"))
    if IS_REQUIRED in node:
        raise place.at("[*]").error("required applies only to a field")
    return node


def _list(item: Any, place: _Place) -> Node:
    node = {"type": "array", "items": _element(item, place)}
    if isinstance(item, type) and issubclass(item, Condition):
        constrain(node, Schema(keys=["type"]), place.path)
    return node


def _map(key: Any, value: Any, place: _Place) -> Node:
    keys = _value(key, place)
    if keys.get("type") != "string" or keys.get("format") in ("byte", "date-time"):
        raise place.error(f"the keys of a map are strings, not {_name(key)}")
    if value is Any:
        return {"type": "object", KEEP_UNKNOWN: True}
    return {"type": "object", "additionalProperties": _element(value, place)}


def _described(node: Node, cls: type) -> Node:
    if cls.__doc__ and not _is_generated(cls):
        node["description"] = inspect.cleandoc(cls.__doc__)
    return node


def _model(model: type[Model], place: _Place) -> Node:
    if model in place.within:
        raise place.error(
            f"{model.__name__} contains itself, which a structural schema cannot; "
            "use Any from here on, or a flat list whose items name each other"
        )
    node: Node = _object_header(model, place) if issubclass(model, Resource) else {"type": "object"}
    inside = replace(place, within=(*place.within, model))
    for attribute, field in fields_of(model).items():
        section = attribute if issubclass(model, Resource) else None
        if section == "metadata":
            continue
        # A status that the server filled in would never equal the one that its controller sets.
        here = replace(inside, defaults=place.defaults and section != "status")
        _add_field(node, field, here.at(f".{attribute}"), is_spec=section == "spec")
    if issubclass(model, Condition):
        node["required"] = sorted({"status", "type", *node.get("required", ())})
        node["properties"]["status"].setdefault("enum", ["True", "False", "Unknown"])
    for base in reversed(model.__mro__):
        for rule in vars(base).get("_own_rules", ()):
            add_rule(node, rule, place.path)
    return _described(node, model)


def _object_header(kind: type[Resource], place: _Place) -> Node:
    """The schema of `apiVersion`, `kind` and `metadata`, whose fields the server knows."""
    members: Node = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    node: Node = {"type": "object", "properties": members}
    if issubclass(kind, CustomResource) and crd_options(kind).keep_unknown:
        node[KEEP_UNKNOWN] = True
    if not place.within:
        return node
    if named := getattr(kind, "resource_type", None):
        for member, value in ("apiVersion", named.api_version), ("kind", named.kind):
            members[member] |= {"enum": [value], "default": value}
    if named is None or issubclass(kind, Unstructured):
        node[KEEP_UNKNOWN] = True
    return node | {EMBEDDED: True}


def _add_field(parent: Node, field: Field, place: _Place, *, is_spec: bool) -> None:
    has_default = all(field.default is not mark for mark in (REQUIRED, EMPTY, None))
    try:
        if field.annotation == ABSENT:
            return
        node = _value(field.annotation, place)
        field.codec  # noqa: B018 - Raises if the class could not read what the schema admits.
        default = msgspec.json.decode(field.write(field.default)) if has_default else None
    except DefinitionError:
        raise
    except TypeError as error:
        raise place.error(str(error).removeprefix(f"{field}: ")) from None
    members = parent.setdefault("properties", {})
    if field.wire in members:
        raise place.error(f"another field is also called {field.wire!r} on the wire")
    members[field.wire] = node
    if place.with_absent_values and field.absent is not None:
        node[WHEN_ABSENT] = msgspec.json.decode(field.write(field.absent))
    # The server drops a null member, and a model reads it as an absent one.
    optional = node.pop("nullable", False)
    is_implied = field.default is REQUIRED or (is_spec and _needs_content(node, field))
    if node.pop(IS_REQUIRED, is_implied and not optional):
        parent.setdefault("required", []).append(field.wire)
    if place.defaults and not _is_generated(field.owner):  # Theirs are only Go's zero values.
        if has_default:
            set_default(node, default, place.path)
        elif field.default is EMPTY and not optional and _can_start_empty(node):
            node["default"] = {}


def _needs_content(spec: Node, field: Field) -> bool:
    return field.default is EMPTY and "required" in spec


def _can_start_empty(node: Node) -> bool:
    """Whether an absent object should default to `{}`, so that its fields' defaults apply."""
    return (
        type_of(node) == "object"
        and not node.keys() & {"required", "minProperties", RULES, EMBEDDED}
        and any("default" in member for member in node.get("properties", {}).values())
    )
