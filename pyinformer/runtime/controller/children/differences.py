"""The paths at which two states of an object differ."""

import re
from collections.abc import Iterator
from typing import Any

_MAX_DEPTH = 8
# These fields identify the object or are set by the server, so they are no change of ours.
_BOOKKEEPING = re.compile(r"apiVersion|kind|metadata\.(uid|resourceVersion|managedFields)")


def differing_fields(old: Any, new: Any, *, whole: bool) -> Iterator[str]:
    """Yields the paths at which `new` differs from `old`. An empty value equals an absent one.

    With `whole`, `new` is a full object, so a member that it lacks counts as removed.
    """
    paths = _differences(old, new, "", whole, _MAX_DEPTH)
    return (path for path in paths if not _BOOKKEEPING.match(path))


def _differences(old: Any, new: Any, path: str, whole: bool, depth: int) -> Iterator[str]:
    if old == new or not (old or new):
        return
    if depth and isinstance(old or {}, dict) and isinstance(new or {}, dict) and new is not None:
        old, new = old or {}, new or {}
        for name in sorted({*new, *(old if whole else ())}):
            inner = f"{path}.{name}" if path else name
            yield from _differences(old.get(name), new.get(name), inner, whole, depth - 1)
    elif depth and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{index}]", whole, depth - 1)
    else:
        yield path
