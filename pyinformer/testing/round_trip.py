"""Checking that a manager's conversion functions agree with each other."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyinformer.runtime import Manager
from pyinformer.runtime.conversion.absence import without_defaults
from pyinformer.runtime.conversion.direction import Body, Direction, Object, body_of, with_body
from pyinformer.runtime.conversion.values import MISSING, leaves, meaning, member_of, pruned
from pyinformer.runtime.crds.constraints import Node
from pyinformer.runtime.crds.schemas import WHEN_ABSENT

_Path = tuple[str | int, ...]


def assert_round_trip(manager: Manager, *objects: Object) -> None:
    """Convert each object to every other version and back, and fail on each field that changes.

    Each step drops what its version does not declare, as the server does. An absent field must come
    back absent. A field that the other version lacks may come back absent, since the webhook
    carries it.
    """
    converter = manager.spec.converter()
    for obj in objects:
        kind = obj.resource_type
        own = converter.class_for(kind.api_version, kind.kind)
        if not (others := [each for each in converter.versions_of(own) if each is not own]):
            raise LookupError(f"the manager {manager.name!r} has no other version of {kind}")
        for other in others:
            here = own.from_json(obj.to_json())
            for target in converter.path(own, other):
                there = converter.directions[type(here), target]
                back = converter.directions[target, type(here)]
                if problems := list(_problems(here, there, back)):
                    title = f"{obj!r} changes on its way through {target.resource_type.version}:"
                    raise AssertionError("\n  ".join([title, *problems]))
                here = _travel(here, [(there, back)], is_transient=False)


def _travel(obj: Object, steps: Iterable[Sequence[Direction]], *, is_transient: bool) -> Object:
    """Nothing is carried here, so that the functions' own mistakes show."""
    for there, back in steps:
        converted = there.call(obj := with_body(obj, body_of(obj)))
        body = without_defaults(obj, converted, there, back, is_transient=is_transient)
        obj = with_body(converted, body)
    return obj


def _problems(obj: Object, there: Direction, back: Direction) -> Iterator[str]:
    schema, steps = there.source_schema, [(there, back), (back, there)]
    obj = with_body(obj, before := pruned(body_of(obj), schema))
    after = _travel(obj, steps, is_transient=False)
    changed = set()
    for path, was, came_back, node in _differences(_whole(obj), _whole(after), schema):
        changed.add(path)
        if came_back is not MISSING or _is_declared(path, there.target_schema):
            yield _described(path, was, came_back, node)
    # Server-side apply can remove a field only if it stays absent on this way.
    present = {path for path, _ in leaves(before)}
    for path, value in leaves(body_of(_travel(obj, steps, is_transient=True))):
        if path not in present and not any(path[: len(each)] == each for each in changed):
            yield _described(path, MISSING, value, {})


def _whole(obj: Object) -> Body:
    metadata = {"labels": dict(obj.metadata.labels), "annotations": dict(obj.metadata.annotations)}
    return body_of(obj) | {"metadata": metadata}


def _differences(
    was: Any, came_back: Any, node: Node, path: _Path = ()
) -> Iterator[tuple[_Path, Any, Any, Node]]:
    if meaning(was, node) == meaning(came_back, node):
        return
    mine, theirs = (node.get(WHEN_ABSENT) if each is MISSING else each for each in (was, came_back))
    if isinstance(mine, dict) and isinstance(theirs, dict):
        for name in mine | theirs:
            pair = mine.get(name, MISSING), theirs.get(name, MISSING)
            yield from _differences(*pair, member_of(node, name), (*path, name))
    elif isinstance(mine, list) and isinstance(theirs, list) and len(mine) == len(theirs):
        for index, item in enumerate(mine):
            yield from _differences(item, theirs[index], node.get("items", {}), (*path, index))
    else:
        yield path, was, came_back, node


def _is_declared(path: _Path, node: Node) -> bool:
    for step in path:
        node = member_of(node, step) if isinstance(step, str) else node.get("items", {})
    return bool(node) or path[0] == "metadata"


def _described(path: _Path, was: Any, came_back: Any, node: Node) -> str:
    where = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path)
    if came_back is MISSING:
        came_back = node.get(WHEN_ABSENT)
    return f"{where} was {'absent' if was is MISSING else repr(was)} and came back as {came_back!r}"
