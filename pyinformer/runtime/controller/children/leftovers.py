"""Finding the fields that keep a sound body from being applied.

The server validates the body merged with what is stored. That fails for ever once someone has
edited the number of a named port or swapped a probe's handler, or when a default does not suit the
next body, as `rollingUpdate` does not suit `Recreate`. No table could list such cases for every
kind, so the server is asked, with dry runs, which of the other fields can stay.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterator
from itertools import groupby, takewhile
from typing import Any

from pyinformer.api import Resource
from pyinformer.client import Client, Invalid
from pyinformer.runtime.controller.children.managed_fields import (
    Entry,
    Fields,
    Path,
    as_fields,
    at_or_below,
    entries_of,
    own_entry,
    parts_of,
    set_by,
    with_paths,
)

_MAX_DRY_RUNS = 64
_NOT_CONTENT = "apiVersion", "kind", "metadata", "status"
# Making room is no reason to delete what someone else has stored.
_LIMITS = "FieldValueTooLong", "FieldValueTooMany"


class _TooManyDryRuns(Exception):
    pass


def _blamed(error: Invalid) -> list[list[str]]:
    """The names in the path of each field that the server has refused."""
    causes = error.status.details.causes if error.status.details else ()
    if any(cause.reason in _LIMITS or cause.field.startswith("metadata") for cause in causes):
        return []
    return [re.sub(r"\[.*?\]", "", cause.field).split(".") for cause in causes if cause.field]


def may_be_over_leftovers(error: Invalid) -> bool:
    return bool(_blamed(error))


def _content(obj: Resource) -> dict[str, Any]:
    return {name: value for name, value in obj.to_dict().items() if name not in _NOT_CONTENT}


def _with_members_above(paths: Collection[Path]) -> set[Path]:
    """For the server, whoever owns a field also keeps the members that lead to it."""
    above = (path[: n + 1] for path in paths for n, name in enumerate(path) if name[0] == "f")
    return {*paths, *above}


def _foreign(stored: Any, body: Any, shape: Fields, above: Path) -> Iterator[Path]:
    """The outermost parts of `stored` that `body` lacks."""
    ours = parts_of(body, shape)
    for name, part in parts_of(stored, shape).items():
        if name in ours:
            yield from _foreign(part, ours[name], shape.get(name, {}), (*above, name))
        else:
            yield (*above, name)


def _merged(stored: Any, body: Any, shape: Fields, without: Collection[Path], above: Path) -> Any:
    """`body` on top of `stored`, less the parts of `stored` that are in `without`."""
    if not (theirs := parts_of(stored, shape)) or type(body) not in (type(stored), type(None)):
        return stored if body is None else body
    parts = parts_of(body, shape)
    for name, part in theirs.items():
        if (path := (*above, name)) not in without:
            parts[name] = _merged(part, parts.get(name), shape.get(name, {}), without, path)
    if isinstance(stored, list):
        return list(parts.values())
    return {name[2:]: part for name, part in parts.items()}


async def _narrowed(
    suspects: list[list[Path]],
    is_valid_without: Callable[[set[Path]], Awaitable[bool]],
    parts_below: Callable[[Path], list[Path]],
) -> set[Path]:
    """Starts without any of the suspects, and gives back all that the server accepts."""
    removed = {path for group in suspects for path in group}

    async def give_back(group: list[Path]) -> None:
        nonlocal removed
        if await is_valid_without(fewer := removed.difference(group)):
            removed = fewer
        elif len(group) > 1:
            await give_back(group[: len(group) // 2])
            await give_back(group[len(group) // 2 :])
        elif (parts := parts_below(group[0])) and await is_valid_without(fewer.union(parts)):
            removed = fewer.union(parts)
            await give_back(parts)

    if not removed or not await is_valid_without(removed):
        return set()  # The body itself is at fault.
    for group in suspects:
        await give_back(group)
    # One may have been refused only because another, which it needs, was not back yet.
    for path in sorted(removed) if len(removed) > 1 else ():
        if await is_valid_without(removed - {path}):
            removed.remove(path)
    return removed


def _kept(body: Resource, stored: Resource, field_manager: str) -> tuple[Any, Fields]:
    """What an apply of `body` would keep of `stored`, and how its lists are keyed."""
    entries = entries_of(stored)
    ours = own_entry(entries, field_manager, body).paths
    theirs = {path for e in entries if not e.is_apply_of(field_manager) for path in e.paths}
    shape, were_ours = as_fields(ours | theirs), _with_members_above(ours)
    dropped = were_ours - set_by(_content(body), were_ours) - _with_members_above(theirs)
    return _merged(_content(stored), None, shape, dropped, ()), shape


async def _dry_run(client: Client, stored: Resource, present: Any, merged: Any) -> Resource:
    """Has the server try `merged` in place of the content of `stored`."""
    patch = [
        {"op": "add", "path": f"/{name.replace('~', '~0').replace('/', '~1')}", "value": value}
        for name, value in (dict.fromkeys(present) | merged).items()
    ]
    return await client.patch(
        type(stored), stored.name, patch, namespace=stored.namespace, type="json", dry_run=True
    )


async def dry_run_without_leftovers(
    client: Client, body: Resource, stored: Resource, field_manager: str, error: Invalid
) -> Resource:
    """What a refused apply will give once its leftovers are gone. Raises `error` if it has none."""
    if not (found := await find_leftovers(client, body, stored, field_manager, error)):
        raise error
    present, shape = _kept(body, stored, field_manager)
    return await _dry_run(
        client, stored, present, _merged(present, _content(body), shape, found, ())
    )


async def find_leftovers(
    client: Client, body: Resource, stored: Resource, field_manager: str, error: Invalid
) -> set[Path]:
    """The least that must go from `stored`, a live read, for `body` to be accepted."""
    present, shape = _kept(body, stored, field_manager)
    wanted, dry_runs = _content(body), 0

    async def is_valid_without(paths: set[Path]) -> bool:
        nonlocal dry_runs
        if (dry_runs := dry_runs + 1) > _MAX_DRY_RUNS:
            raise _TooManyDryRuns
        try:
            await _dry_run(client, stored, present, _merged(present, wanted, shape, paths, ()))
        except Invalid:
            return False
        return True

    def parts_below(path: Path) -> list[Path]:
        """A list's item goes whole or not at all."""
        value, fields = present, shape
        for name in path:
            value, fields = parts_of(value, fields)[name], fields.get(name, {})
        return [(*path, name) for name in parts_of(value, fields)] if path[-1][0] == "f" else []

    blamed = _blamed(error)

    def nearness(path: Path) -> int:
        names = [name[2:] for name in path if name[0] == "f"]
        pairs = (zip(names, each, strict=False) for each in blamed)
        return max(len([*takewhile(lambda pair: pair[0] == pair[1], each)]) for each in pairs)

    # Of two fields that exclude each other, the one that is further from the refusal stays.
    suspects = sorted(_foreign(present, wanted, shape, ()), key=nearness)
    try:
        groups = [list(group) for _, group in groupby(suspects, nearness)]
        return await _narrowed(groups, is_valid_without, parts_below)
    except _TooManyDryRuns:
        return set()


def claiming(
    leftovers: set[Path], body: Resource, stored: Resource, field_manager: str
) -> list[Entry]:
    """The `managedFields` with which the apply itself removes `leftovers`, in the same write."""
    entries = entries_of(stored)
    ours = own_entry(entries, field_manager, body)
    changed = with_paths(ours, ours.paths | leftovers)
    for entry in (each for each in entries if each is not ours):
        changed += with_paths(entry, entry.paths - at_or_below(leftovers, entry.paths))
    return changed
