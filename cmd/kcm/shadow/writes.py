"""Describing a write that was kept back. Objects and fields are named; values never appear."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

from pyinformer.client import ReadOnlyError

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<part>[^/]+))?"
)
_VERBS = {"POST": "create", "PUT": "update"}
_MOST_FIELDS, _DEEPEST = 10, 8
# They identify the object, or are the server's to keep.
_BOOKKEEPING = re.compile(r"apiVersion|kind|metadata\.(uid|resourceVersion|managedFields)")


class Write(NamedTuple):
    """What stays the same from one try to the next. The words are RBAC's."""

    verb: str
    resource: str
    key: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def write_of(refusal: ReadOnlyError) -> Write:
    verb = _VERBS.get(refusal.method, refusal.method.lower())
    if (found := _PATH.fullmatch(refusal.path)) is None:
        return Write(verb, refusal.path, "")
    name = unquote(found["name"] or "")
    if not name and verb == "create":
        metadata = json.loads(refusal.body or "{}").get("metadata", {})
        name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
    elif not name:
        verb, name = "deletecollection", "*"
    resource = _joined("/", _joined(".", found["resource"], found["group"]), found["part"])
    return Write(verb, resource, _joined("/", found["namespace"], name))


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def changed_fields(refusal: ReadOnlyError, stored: bytes) -> str:
    """The paths at which an update or a patch differs from the `stored` object."""
    wanted = json.loads(refusal.body or "{}")
    if isinstance(wanted, list):
        paths = (step["path"] for step in wanted if step["op"] != "test")
    else:
        differing = _differences(json.loads(stored), wanted, "", refusal.method == "PUT", _DEEPEST)
        paths = (path for path in differing if not _BOOKKEEPING.match(path))
    first = list(islice(paths, _MOST_FIELDS + 1))
    return ", ".join(first[:_MOST_FIELDS]) + (" and more" if len(first) > _MOST_FIELDS else "")


def _differences(old: Any, new: Any, path: str, whole: bool, depth: int) -> Iterator[str]:
    """Unless `new` is `whole`, what it leaves out stays. Empty and absent are alike."""
    if old == new or not (old or new):
        return
    if depth and isinstance(old or {}, dict) and isinstance(new or {}, dict) and new is not None:
        old, new = old or {}, new or {}
        for name in sorted({*new, *(old if whole else ())}):
            inner = _joined(".", path, name)
            yield from _differences(old.get(name), new.get(name), inner, whole, depth - 1)
    elif depth and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{index}]", whole, depth - 1)
    else:
        yield path
