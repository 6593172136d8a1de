"""Checking every field of a manifest at once. A `Model` checks a field only when it is read."""

import difflib
import enum
import types
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NewType, TypeVar, Union, get_args, get_origin

from msgspec import Raw

from pyinformer.api.codec import MALFORMED, DecodeError, codec_for, encode
from pyinformer.api.custom import ABSENT, CustomResource
from pyinformer.api.dynamic import Unstructured
from pyinformer.api.kinds import Resource
from pyinformer.api.model import Model
from pyinformer.api.quantity import Quantity
from pyinformer.api.schema import Schema

T = TypeVar("T", bound=Resource)

_MAX_SHOWN = 80
_WORDS: dict[Any, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "a map",
    bytes: "base64",
    datetime: "a time such as 2025-01-31T12:00:00Z",
    Quantity: "a quantity such as 100m or 1Gi",
}


def decode_strictly(kind: type[T], manifest: dict[str, Any]) -> T:
    """Raises `DecodeError` with the path of an unknown field or of a value of the wrong type.

    No message quotes a value, which may be a secret. A field may be missing, since a server-side
    apply need not be a whole object.

    A key whose value is null is dropped, as `kubectl apply` drops it. Sent to the server, it would
    become an empty label or a limit of zero, or be refused. Null stays as an item of a list, and
    within data that the class declares as `Any`, where it may have a meaning of its own.
    """
    match manifest:
        case {"metadata": {"annotations": dict(notes)} as metadata}:
            # kubectl makes this one exception.
            notes = {key: "" if value is None else value for key, value in notes.items()}
            manifest = {**manifest, "metadata": {**metadata, "annotations": notes}}
    return kind.from_json(encode(_checked(kind, manifest, "")))


def shown(name: str) -> str:
    """Shortens and quotes a name from a manifest, so that it fits on one line of an error."""
    name = name if len(name) <= _MAX_SHOWN else f"{name[:_MAX_SHOWN]}..."
    return name if name and name.isprintable() else repr(name)


def _at(path: str, name: str) -> str:
    return f"{path}.{shown(name)}" if path else shown(name)


def _describe(annotation: Any) -> str:
    if choices := _choices(annotation):
        return " or ".join(map(repr, choices))
    return _WORDS.get(annotation, "another type")


def _choices(annotation: Any) -> Sequence[Any]:
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return [choice.value for choice in annotation]
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _mismatch(options: Sequence[Any], value: Any, path: str) -> DecodeError:
    problem = f"{path}: expected {' or '.join(map(_describe, options))}"
    if not isinstance(value, str):
        problem += f", got {_WORDS[type(value)]}"
        if str in options and not isinstance(value, list | dict):
            problem += "; put it in quotes"
    elif {*options} <= {int, float, bool, list, dict}:
        problem += ", got a string"
    return DecodeError(problem)


def _fits(annotation: Any, value: Any) -> bool:
    try:
        codec_for(annotation).read(Raw(encode(value)))
    except MALFORMED:
        return False
    choices = _choices(annotation)
    return not choices or value in choices


def _checked(annotation: Any, value: Any, path: str, keep_unknown: bool = False) -> Any:
    """A copy of `value` that `annotation` can read."""
    if value is None or annotation is Any or annotation is type(value):
        return value
    if isinstance(annotation, NewType):
        return _checked(annotation.__supertype__, value, path, keep_unknown)
    origin, args = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        keep_unknown |= any(isinstance(note, Schema) and note.keep_unknown for note in args[1:])
        return _checked(args[0], value, path, keep_unknown)
    if origin in (Union, types.UnionType):
        options = [option for option in args if option is not type(None)]
        if len(options) == 1:
            return _checked(options[0], value, path, keep_unknown)
    elif origin in (Sequence, list, tuple):
        if not isinstance(value, list):
            raise _mismatch([list], value, path)
        item = args[0] if args else Any
        return [_checked(item, each, f"{path}[{index}]") for index, each in enumerate(value)]
    elif origin in (Mapping, dict) or (isinstance(origin, type) and issubclass(origin, Model)):
        if not isinstance(value, dict):
            raise _mismatch([dict], value, path)
        if issubclass(origin, Model):
            return _checked_model(origin, value, path, keep_unknown)
        entry = args[1] if args else Any
        return {
            key: _checked(entry, each, _at(path, key))
            for key, each in value.items()
            if each is not None or entry is Any
        }
    else:
        options = [annotation]
    if annotation is bytes and isinstance(value, str):
        value = value.replace("\n", "").replace("\r", "")  # Go's base64 ignores line breaks.
    if not any(_fits(option, value) for option in options):
        raise _mismatch(options, value, path)
    return value


def _checked_model(
    model: type[Model], members: dict[str, Any], path: str, keep_unknown: bool
) -> dict[str, Any]:
    known = {f.wire: f.annotation for f in model._fields.values() if f.annotation is not ABSENT}
    if issubclass(model, Resource):
        known |= {"apiVersion": str, "kind": str}
        keep_unknown |= issubclass(model, Unstructured) or model is Resource
        keep_unknown |= issubclass(model, CustomResource) and model._crd_options.keep_unknown
        _check_kind(model, members, path)
    checked = {}
    for name, value in members.items():
        if value is None:
            continue
        if name not in known and not keep_unknown:
            close = difflib.get_close_matches(shown(name), known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise DecodeError(f"{_at(path, name)}: unknown field{hint}")
        # `Any` for a whole spec or status says only that the class does not know the schema.
        is_section = issubclass(model, CustomResource) and name in ("spec", "status")
        if name not in known or (is_section and codec_for(known[name]).model is None):
            value = _without_null_keys(value)
        checked[name] = _checked(known.get(name, Any), value, _at(path, name))
    return checked


def _without_null_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_null_keys(each) for key, each in value.items() if each is not None}
    return list(map(_without_null_keys, value)) if isinstance(value, list) else value


def _check_kind(model: type[Resource], members: dict[str, Any], path: str) -> None:
    """Refuses an embedded object of the wrong kind now, since reading it would fail later."""
    if stated := getattr(model, "resource_type", None):
        for name, expected in ("apiVersion", stated.api_version), ("kind", stated.kind):
            if (members.get(name) or expected) != expected:
                raise DecodeError(f"{_at(path, name)}: expected {expected!r}")
    elif not (members.get("apiVersion") and members.get("kind")):
        raise DecodeError(f"{path}: an embedded object needs an apiVersion and a kind")
