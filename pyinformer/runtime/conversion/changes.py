"""What a round trip changes in a value, and undoing that in a value that has been edited since.

This is a three-way merge. Changes are as fine as the fields of server-side apply: each member, each
map entry and each item of a list with keys has its own, and any other list is one value.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import msgspec

from pyinformer.runtime.conversion.values import (
    MISSING,
    has_keys,
    key_of,
    leaves,
    meaning,
    member_of,
    text_of,
)
from pyinformer.runtime.crds.constraints import Node, type_of
from pyinformer.runtime.crds.schemas import WHEN_ABSENT

_ORDER = ""
"""A list with keys is opened as a map of its items, with the order of the keys under this name."""
_MAX_COMPARISONS = 2500


class Change(msgspec.Struct, frozen=True, rename="camel"):
    """The value at `path` was one thing, and came back as another. Either may be missing."""

    path: tuple[str, ...]
    was: Any = MISSING
    came_back: Any = MISSING


def _opened(value: Any, node: Node) -> dict[str, Any] | None:
    """The parts of a value by name, or None if it has none."""
    if type_of(node) == "object" and (value is MISSING or isinstance(value, dict)):
        return {} if value is MISSING else dict(value)
    if not has_keys(node) or not (value is MISSING or isinstance(value, list)):
        return None
    items = {key_of(item, node): item for item in value or ()}
    return {**items, _ORDER: list(items)} if len(items) == len(value or ()) else None


def _closed(parts: dict[str, Any], node: Node) -> Any:
    if not has_keys(node):
        return parts
    order = parts.pop(_ORDER, ())
    return [parts[key] for key in dict.fromkeys([*order, *parts]) if key in parts]


def _part_of(node: Node, name: str) -> Node:
    if has_keys(node):
        return {} if name == _ORDER else node["items"]
    return member_of(node, name)


def changes(
    was: Any, came_back: Any, node: Node, *, exact: bool = False, path: tuple[str, ...] = ()
) -> Iterator[Change]:
    """With `exact`, a stated default that has gone counts too. A value precedes its parts."""
    if was == came_back:
        return
    mine, theirs = _opened(was, node), _opened(came_back, node)
    is_gone = exact and came_back is MISSING
    if was is MISSING or mine is None or theirs is None:
        if is_gone or meaning(was, node) != meaning(came_back, node):
            yield Change(path, was, came_back)
        return
    if is_gone or (came_back is MISSING and not _is_empty_when_absent(node)):
        yield Change(path, _closed({}, node))
    for name in mine | theirs:
        pair = mine.get(name, MISSING), theirs.get(name, MISSING)
        yield from changes(*pair, _part_of(node, name), exact=exact, path=(*path, name))


def _is_empty_when_absent(node: Node) -> bool:
    return node.get(WHEN_ABSENT) in ({}, [])


def undone(value: Any, wanted: Iterable[Change], node: Node, depth: int = 0) -> Any:
    """Puts back what each change took, except where `value` is no longer what came back."""
    deeper = defaultdict(list)
    for change in wanted:
        if len(change.path) > depth:
            deeper[change.path[depth]].append(change)
        elif meaning(value, node) == meaning(change.came_back, node):
            value = change.was
        elif all(isinstance(each, list) for each in (value, change.was, change.came_back or [])):
            value = _merged(change.was, change.came_back or [], value, node.get("items", {}))
    # What was inside a map entry, an item or an optional object goes when that is removed.
    is_removed = value is MISSING and not _is_empty_when_absent(node)
    if not deeper or is_removed or (parts := _opened(value, node)) is None:
        return value
    for name, inside in deeper.items():
        parts[name] = undone(parts.get(name, MISSING), inside, _part_of(node, name), depth + 1)
    closed = _closed({name: part for name, part in parts.items() if part is not MISSING}, node)
    return closed if closed or value is not MISSING else MISSING


def _merged(was: list[Any], came_back: list[Any], edited: list[Any], node: Node) -> list[Any]:
    """Each edited item regains what it lost, and items that were lost whole regain their places."""
    old, base, new = ([meaning(item, node) for item in each] for each in (was, came_back, edited))
    if len(base) == len(old) and all(
        _leaves(a) <= _leaves(b) for a, b in zip(base, old, strict=True)
    ):
        origins = dict(enumerate(range(len(old))))
    else:
        origins = _pairs(base, old, is_unedited=True)
    merged = list(edited)
    for index, in_base in _pairs(new, base, is_unedited=False).items():
        if in_base in origins:
            lost = changes(was[origins[in_base]], came_back[in_base], node, exact=True)
            merged[index] = undone(edited[index], lost, node)
    for index in sorted({*range(len(was))} - {*origins.values()}):
        merged.insert(index, was[index])
    return merged


def _leaves(item: Any) -> set[str]:
    return set(map(text_of, leaves(item)))


def _name_of(item: Any) -> str | None:
    return text_of(item["name"]) if isinstance(item, dict) and "name" in item else None


def _pairs(left: Sequence[Any], right: Sequence[Any], *, is_unedited: bool) -> dict[int, int]:
    """For items on the left, the index of the same item on the right.

    The same item is an equal one, or else one of the same name, or else the most similar one.
    """
    pairs: dict[int, int] = {}

    def unpaired() -> tuple[list[int], list[int]]:
        taken = set(pairs.values())
        return (
            [index for index in range(len(left)) if index not in pairs],
            [index for index in range(len(right)) if index not in taken],
        )

    identities: list[Callable[[Any], str | None]] = [text_of, _name_of]
    for identity in identities:
        mine, theirs = unpaired()
        waiting = defaultdict[str | None, deque[int]](deque)
        for index in theirs:
            waiting[identity(right[index])].append(index)
        for index in mine:
            if (key := identity(left[index])) is not None and waiting[key]:
                pairs[index] = waiting[key].popleft()
    pairs |= _similar(left, right, *unpaired(), is_unedited)
    mine, theirs = unpaired()
    if is_unedited and len(mine) == len(theirs):
        pairs |= zip(mine, theirs, strict=True)
    return pairs


def _similar(
    left: Sequence[Any], right: Sequence[Any], mine: list[int], theirs: list[int], is_unedited: bool
) -> dict[int, int]:
    """Two items are similar if half of their values agree, or more than half if a name differs."""
    is_small = len(mine) * len(theirs) <= _MAX_COMPARISONS
    on_left, on_right = {a: _leaves(left[a]) for a in mine}, {b: _leaves(right[b]) for b in theirs}
    scored = []
    for a, b in product(mine, theirs) if is_small else zip(mine, theirs, strict=False):
        total = len(on_left[a]) if is_unedited else max(len(on_left[a]), len(on_right[b]))
        share = len(on_left[a] & on_right[b]) / (total or 1)
        if share > 0.5 or (share == 0.5 and _name_of(left[a]) is None):
            scored.append((-share, abs(a - b), a, b))
    pairs: dict[int, int] = {}
    for _, _, a, b in sorted(scored):
        if a not in pairs and on_right.pop(b, None) is not None:
            pairs[a] = b
    return pairs
