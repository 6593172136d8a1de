"""The fields of an object that hold secret values, and the object without those values."""

from collections.abc import Iterator
from functools import cache
from typing import Any, cast

from pyinformer.api import Model, ResourceType
from pyinformer.api.codec import Codec
from pyinformer.api.internal import fields_of, has_secret_fields
from pyinformer.api.known_kinds import built_in_class, custom_classes

Json = dict[str, Any]

# kubectl and kopf keep a copy of the object in an annotation whose name ends like this.
_COPIES = "/last-applied-configuration", "/last-handled-configuration"
HIDDEN = "***"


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
    return HIDDEN if other in (value, None) else f"{HIDDEN} ({side})"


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


def secrets_in(kind: ResourceType, obj: Any) -> Iterator[str]:
    """Yields the texts in the object's secret fields."""
    if has_secrets(kind):
        yield from _replaced(obj, _in_model(obj, None, _class_of(kind), ""))
