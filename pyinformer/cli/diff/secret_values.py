"""Keeping secret values out of the report, both in their own fields and wherever they recur."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, cast

from pyinformer.api import Model, Resource, ResourceType
from pyinformer.api.codec import Codec
from pyinformer.api.internal import fields_of, has_secret_fields
from pyinformer.api.known_kinds import built_in_class, custom_classes
from pyinformer.cli.diff.findings import Findings

Json = dict[str, Any]

# kubectl and kopf keep a copy of the object in an annotation whose name ends like this.
_COPIES = "/last-applied-configuration", "/last-handled-configuration"
_HIDDEN = "***"
# Anything shorter, such as `true` or a port, would be found all over the report.
_MIN_VALUE, _MIN_LINE = 6, 16


@cache
def _class_of(kind: ResourceType) -> type[Model] | None:
    stated = kind.api_version, kind.kind
    return built_in_class(*stated) or custom_classes().get(stated)


@cache
def has_secrets(kind: ResourceType) -> bool:
    return (cls := _class_of(kind)) is not None and has_secret_fields(cls)


def _part(value: Any, name: str | int) -> Any:
    if isinstance(value, list) and isinstance(name, int):
        return value[name] if name < len(value) else None
    return value.get(name) if isinstance(value, dict) else None


def _hidden(value: Any, other: Any, side: str) -> Any:
    """A map keeps its keys. A value tells only whether it differs from the other side's."""
    if isinstance(value, dict):
        return {key: _hidden(each, _part(other, key), side) for key, each in value.items()}
    return _HIDDEN if other in (value, None) else f"{_HIDDEN} ({side})"


def hiding(kind: ResourceType, obj: Json | None, other: Json | None, side: str) -> Json | None:
    """`obj` without its secret values. `other` is the state that it is compared with."""
    if obj is None:
        return None
    cls = _class_of(kind) if has_secrets(kind) else None
    shown: Json = dict(_in_model(obj, other, cls, side))
    if annotations := obj["metadata"].get("annotations"):
        theirs = _part(_part(other, "metadata"), "annotations")
        shown["metadata"] = obj["metadata"] | {
            "annotations": {
                name: _hidden(text, _part(theirs, name), side) if name.endswith(_COPIES) else text
                for name, text in annotations.items()
            }
        }
    return shown


def _in_model(value: Any, other: Any, cls: type[Model] | None, side: str) -> Any:
    if cls is None or not isinstance(value, dict):
        return value
    shown = dict(value)
    for field in fields_of(cls).values():
        if (name := field.wire) in value:
            pair = value[name], _part(other, name)
            shown[name] = _hidden(*pair, side) if field.secret else _in(*pair, field.codec, side)
    return shown


def _in(value: Any, other: Any, codec: Codec, side: str) -> Any:
    if (element := codec.element) is None:
        return _in_model(value, other, cast(type[Model] | None, codec.model), side)
    if isinstance(value, list):
        return [_in(each, _part(other, at), element, side) for at, each in enumerate(value)]
    if isinstance(value, dict):
        return {key: _in(each, _part(other, key), element, side) for key, each in value.items()}
    return value


def _replaced(value: Any, shown: Any) -> Iterator[str]:
    """Yields the texts in `value` that `shown` hides."""
    if value == shown:
        return
    if isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _replaced(each, _part(shown, name))
    elif isinstance(value, str):
        yield value


def _spellings(stored: str) -> Iterator[str]:
    """Yields the value in and out of base64, and as YAML, JSON and `repr` would quote it."""
    texts = [stored, base64.b64encode(stored.encode(errors="replace")).decode()]
    with suppress(ValueError):
        texts.append(base64.b64decode(stored, validate=True).decode())
    for text in map(str.strip, texts):
        lines = (line.strip() for line in text.splitlines())
        for each in {text, *(line for line in lines if len(line) >= _MIN_LINE)}:
            yield from (each, each.replace("'", "''"), json.dumps(each)[1:-1], repr(each)[1:-1])


class SecretValues:
    """The secret values that a run has seen. An annotation, a variable or an error may hold one."""

    def __init__(self) -> None:
        self._by_start: dict[str, set[int]] = {}
        """The lengths of the values that begin with a text."""
        self._values: set[str] = set()

    def learn(self, kind: ResourceType, obj: Any) -> None:
        if not has_secrets(kind) or not isinstance(obj, dict):
            return
        for stored in _replaced(obj, _in_model(obj, None, _class_of(kind), "")):
            for text in _spellings(stored):
                if len(text) >= _MIN_VALUE:
                    self._values.add(text)
                    self._by_start.setdefault(text[:_MIN_VALUE], set()).add(len(text))

    def learn_from(self, obj: Resource) -> None:
        if has_secrets(obj.resource_type):
            self.learn(obj.resource_type, obj.to_dict())

    def hide_in(self, findings: Findings) -> None:
        if not self._values:
            return
        without = cache(self._without)
        for change in findings.changes:
            change.diff = [line[:1] + without(line[1:]) for line in change.diff]
        for problem in *findings.notes, *findings.errors:
            problem.reason = without(problem.reason)

    def _without(self, text: str) -> str:
        """This takes one pass, however many values there are, and they may overlap."""
        parts, shown_from = list[str](), 0
        for at in range(len(text) - _MIN_VALUE + 1):
            for length in self._by_start.get(text[at : at + _MIN_VALUE], ()):
                if text[at : at + length] in self._values:
                    if at >= shown_from:
                        parts += text[shown_from:at], _HIDDEN
                    shown_from = max(shown_from, at + length)
        return "".join(parts) + text[shown_from:]
