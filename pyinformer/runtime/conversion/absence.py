"""Leaving out of a result what the function has made of absent fields.

A function reads an absent field as its default, and writes that into its result. To find where, it
is called again with other values in the absent fields that it has read.

Server-side apply depends on this. It takes the fields that have left a manifest out of the object,
converts that to the version of each other field manager and back, and removes only the fields that
are still absent.
"""

import enum
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pyinformer.api import Model, Resource
from pyinformer.api.internal import fields_of
from pyinformer.runtime.conversion.direction import (
    Body,
    Direction,
    Object,
    body_of,
    most_of,
    with_body,
)
from pyinformer.runtime.conversion.values import MISSING, leaves, meaning, member_of
from pyinformer.runtime.crds.constraints import Node, type_of
from pyinformer.runtime.crds.schemas import WHEN_ABSENT

_Path = tuple[str | int, ...]
_SAMPLES = {"byte": "YQ==", "date-time": "2001-02-03T04:05:06Z"}


class _Absence(enum.Enum):
    """Only the partial objects of server-side apply lack a required or a defaulted field."""

    OPTIONAL = enum.auto()
    DEFAULTED = enum.auto()
    REQUIRED = enum.auto()


def without_defaults(
    obj: Object, converted: Object, there: Direction, back: Direction, *, is_transient: bool
) -> Body:
    """The body of `converted`, which is what `there.call(obj)` gave.

    A field is left out if it reads the same without. In a transient object, any other field is too
    if it was made from one that server-side apply took out. A field stays if leaving it out would
    take one that `obj` has along on the way back.
    """
    body = there.kept(body_of(converted))
    if not (made_up := _made_up(obj, body, there, is_transient)):
        return body

    def surviving(paths: list[_Path]) -> set[_Path]:
        smaller = with_body(converted, _without(body, paths, there.target_schema))
        seen = back.kept(body_of(back.call(smaller)))
        absent = _made_up(smaller, seen, back, is_transient)
        return _present(_without(seen, absent, back.target_schema))

    def keeps_the_rest(paths: list[_Path]) -> bool:
        with suppress(Exception):
            missed = _present(body_of(obj)) - surviving(paths)
            return not missed or missed.isdisjoint(surviving_anyway())
        return False

    surviving_anyway = cache(lambda: surviving([]))
    paths, _ = most_of(made_up, keeps_the_rest, len(converted.to_json()))
    smallest: Body = _without(body, paths, there.target_schema)
    return smallest


def _present(body: Body) -> set[_Path]:
    return {path for path, _ in leaves(body)}


def _made_up(obj: Object, body: Body, there: Direction, is_transient: bool) -> list[_Path]:
    """The paths that may be left out of `body`, which the function has just made of `obj`."""
    given = body_of(obj)
    found: dict[_Path, None] = {}
    for absence in _Absence:
        if (varied := _varied(obj, given, there.source_schema, absence)) == given:
            continue
        try:
            probe, is_certain = there.convert(obj, varied), True
        except Exception:  # The function cannot read the other values, so any field may depend.
            probe, is_certain = {}, False
        for path, value, node, is_required in _differing(body, probe, there.target_schema):
            reads_alike = not is_required and meaning(value, node) == meaning(MISSING, node)
            # Were two required fields to take each other along, neither could ever come back.
            follows = absence is _Absence.DEFAULTED or (
                absence is _Absence.REQUIRED and not is_required
            )
            if reads_alike or (is_transient and is_certain and follows):
                found[path] = None
    return list(found)


def _varied(read: Any, value: Any, node: Node, wanted: _Absence, is_filled: bool = True) -> Any:
    """`value`, with something else in each absent field of that sort which was read from `read`.

    `is_filled` is whether the server fills in defaults here. A model keeps each field that has been
    read in its `__dict__`.
    """
    if isinstance(read, tuple) and isinstance(value, list):
        items = zip(read, value, strict=True)
        return [_varied(a, b, node.get("items", {}), wanted) for a, b in items]
    if not isinstance(value, dict):
        return value
    if isinstance(read, Mapping):
        return {
            n: _varied(read.get(n), each, member_of(node, n), wanted) for n, each in value.items()
        }
    if not isinstance(read, Model):
        return value
    varied = dict(value)
    for attribute, field in fields_of(type(read)).items():
        name, member = field.wire, member_of(node, field.wire)
        if (
            attribute not in vars(read)
            or not member
            or (isinstance(read, Resource) and name == "metadata")
        ):
            continue
        inner = vars(read)[attribute]
        if value.get(name) is not None:
            varied[name] = _varied(inner, value[name], member, wanted, is_filled)
            continue
        absence = _absence_of(name, node) if is_filled else _Absence.OPTIONAL
        default = member.get(WHEN_ABSENT)
        if isinstance(inner, Model) and vars(inner).keys() & fields_of(type(inner)).keys():
            inside = _varied(inner, default, member, wanted, absence is not _Absence.OPTIONAL)
            if inside != default:
                varied[name] = inside
        elif absence is wanted:
            varied[name] = _other_than(default, member)
    return varied


def _absence_of(name: str, parent: Node) -> _Absence:
    if name in parent.get("required", ()):
        return _Absence.REQUIRED
    return _Absence.DEFAULTED if "default" in member_of(parent, name) else _Absence.OPTIONAL


def _other_than(default: Any, node: Node) -> Any:
    """A value of the same form, which a function that parses the default can parse too."""
    if choices := [each for each in node.get("enum", ()) if each != default]:
        return choices[0]
    match type_of(node), default:
        case "object", _:
            name = next(iter(node.get("properties", ())), "other")
            member = member_of(node, name)
            return {name: _other_than((default or {}).get(name, member.get(WHEN_ABSENT)), member)}
        case "array", _:
            return [*(default or ()), _other_than(None, node["items"])]
        case "boolean", _:
            return not default
        case ("integer" | "number", _) | (_, int() | float()):
            return (default or 0) + 1
    if node.get("format") in _SAMPLES:
        return _SAMPLES[node["format"]]
    text = default if isinstance(default, str) else ""
    other, count = re.subn("[0-9]", lambda digit: str(int(digit[0]) % 9 + 1), text, count=1)
    return other if count else f"{text}1"


def _differing(
    value: Any, probe: Any, node: Node, path: _Path = (), is_required: bool = False
) -> Iterator[tuple[_Path, Any, Node, bool]]:
    """Each field of `value` that is otherwise in `probe`."""
    if value == probe:
        return
    is_field = bool(path) and isinstance(path[-1], str)
    has_parts = bool(value) and not (is_field and value == node.get(WHEN_ABSENT))
    if has_parts and isinstance(value, dict) and type_of(node) == "object":
        for name, each in value.items():
            other = probe.get(name, MISSING) if isinstance(probe, dict) else MISSING
            is_needed = name in node.get("required", ())
            yield from _differing(each, other, member_of(node, name), (*path, name), is_needed)
    elif has_parts and "items" in node and isinstance(probe, list) and len(value) == len(probe):
        for at, item in enumerate(value):
            yield from _differing(item, probe[at], node["items"], (*path, at))
    elif is_field:
        yield path, value, node, is_required


def _without(value: Any, paths: list[_Path], node: Node) -> Any:
    """An object that this leaves empty goes too, if it reads the same without."""
    inside: dict[str | int, list[_Path]] = {}
    for path in paths:
        if not path:
            return MISSING
        inside.setdefault(path[0], []).append(path[1:])
    if not inside:
        return value
    if isinstance(value, list):
        return [_without(item, inside.get(at, []), node["items"]) for at, item in enumerate(value)]
    kept = {}
    for name, each in value.items():
        member = member_of(node, name)
        rest = _without(each, inside.get(name, []), member)
        is_emptied = name in inside and rest == {} == member.get(WHEN_ABSENT)
        if rest is not MISSING and not (is_emptied and name not in node.get("required", ())):
            kept[name] = rest
    return kept
