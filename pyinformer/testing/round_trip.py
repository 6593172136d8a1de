"""Checking that a manager's conversions lose nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

from pyinformer.api import CustomResource, Model
from pyinformer.api.internal import fields_of
from pyinformer.runtime import Manager
from pyinformer.runtime.crds.constraints import KEEP_UNKNOWN, Node
from pyinformer.runtime.crds.schemas import schema_of
from pyinformer.runtime.manager.manager import manager_spec

_Object = CustomResource[Any, Any]


def assert_round_trip(manager: Manager, *objects: _Object) -> None:
    """Convert each object to every other version and back, and fail on each field that changes.

    Each step drops what its version does not declare, as the server does. An absent field counts
    as its default.
    """
    converter = manager_spec(manager).converter()
    for obj in objects:
        kind = obj.resource_type
        own = converter.class_for(kind.api_version, kind.kind)
        if not (others := [each for each in converter.versions_of(own) if each is not own]):
            raise LookupError(f"the manager {manager.name!r} has no other version of {kind}")
        for other in others:
            before = after = _as_stored(own.from_json(obj.to_json()))
            for target in [*converter.path(own, other), *converter.path(other, own)]:
                after = _as_stored(converter.step(after, target))
            if changes := list(_changes(before, after, "")):
                title = f"{obj!r} changes on its way through {other.resource_type.version}:"
                raise AssertionError("\n  ".join([title, *changes]))


def _as_stored(obj: _Object) -> _Object:
    data = _pruned(obj.to_dict(), schema_of(type(obj)))
    return type(obj).from_dict(data).replace(metadata=obj.metadata)


def _pruned(value: Any, schema: Node) -> Any:
    if isinstance(value, list) and "items" in schema:
        return [_pruned(item, schema["items"]) for item in value]
    if not isinstance(value, dict) or schema.get("type") != "object":
        return value
    other = schema.get("additionalProperties", {} if KEEP_UNKNOWN in schema else None)
    schemas = {name: schema.get("properties", {}).get(name, other) for name in value}
    return {name: _pruned(value[name], each) for name, each in schemas.items() if each is not None}


def _as_read(model: Model) -> dict[str, Any]:
    """The members by their names on the wire, with the known ones as the class reads them."""
    known = {field.wire: getattr(model, name) for name, field in fields_of(type(model)).items()}
    return model.to_dict() | known


def _changes(before: Any, after: Any, path: str) -> Iterator[str]:
    if before == after:
        return
    if isinstance(before, Model) and isinstance(after, Model):
        before, after = _as_read(before), _as_read(after)
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from _changes(before.get(name), after.get(name), f"{path}.{name}")
    elif isinstance(before, tuple) and isinstance(after, tuple) and len(before) == len(after):
        for index, item in enumerate(before):
            yield from _changes(item, after[index], f"{path}[{index}]")
    else:
        yield f"{path} was {before!r} and came back as {after!r}"
