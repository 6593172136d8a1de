"""Taking chance, the clock and the namespace out of objects, so that two runs can be compared."""

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from pyinformer.testing.perturbation.history import History
from pyinformer.testing.perturbation.objects import (
    Json,
    Kind,
    kind_of,
    name_of,
    namespace_of,
    uid_of,
)

Path = tuple[str, ...]
"""The way to a field. A list's item is `[type=Ready]`, `[name=app]`, or else just `[]`."""
Fields = dict[Path, list[str]]
"""The values at each path, as JSON and sorted, so that the order of a list does not count."""

WHOLE: Path = ("",)
"""A path that begins so stands for the object itself."""
NAMESPACE = "<namespace>"

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)?")
_TOKEN_VOLUME = re.compile(r"(?<=kube-api-access-)\w{5}")
_SERVERS_OWN = "managedFields", "generation", "uid", "creationTimestamp", "namespace", "name"
_DAY = 86400
_SHORTEST_ALIAS = 5


def fields_of(obj: Json) -> Fields:
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVERS_OWN}
    contents = {**obj, "metadata": metadata, "apiVersion": None, "kind": None}
    fields: Fields = defaultdict(list)
    for path, value in _leaves(contents, ()):
        if path[-1] == "observedGeneration":
            value = "<current>" if value == obj["metadata"].get("generation") else "<earlier>"
        elif isinstance(value, int | float) and abs(value - time.time()) < _DAY:
            value = "<time>"
        if path[-1] != "resourceVersion":
            text = _TIME.sub("<time>", json.dumps(value, ensure_ascii=False))
            fields[path].append(_TOKEN_VOLUME.sub("*", text))
    return {path: sorted(values) for path, values in fields.items()}


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, (*path, key))
    elif isinstance(value, list):
        for each in value:
            keys = [key for key in ("name", "type") if isinstance(each, dict) and key in each]
            label = _TOKEN_VOLUME.sub("*", f"{keys[0]}={each[keys[0]]}") if keys else ""
            yield from _leaves(each, (*path, f"[{label}]"))
    elif value is not None:
        yield path, value


def spelled(path: Path) -> str:
    return "".join(part if part.startswith("[") else f".{part}" for part in path).lstrip(".")


class Title(NamedTuple):
    """What an object is called in every run. Objects with generated names share one."""

    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        elsewhere = "" if self.namespace in ("", NAMESPACE) else f"{self.namespace}/"
        return f"{self.kind.name} {elsewhere}{self.name}"


@dataclass
class State:
    """A checkpoint in comparable form."""

    counts: Counter[Title]
    fields: dict[Title, Fields]
    created: Counter[Title]
    deleted: Counter[Title]
    restless: set[tuple[Title, Path]]


class Naming:
    """Which names are left to chance. It learns that from the ends of several calm runs."""

    def __init__(self, calm: Sequence[History]) -> None:
        self.kinds: set[Kind] = set().union(*(history.kinds for history in calm))
        """The operator or a step writes these."""
        self._stable: set[Title] = set()
        self._stems: dict[Kind, str] = {}
        titles = [set(self._titles(history)[0].values()) for history in calm]
        self._stable = set.intersection(*titles)
        for kind in {title.kind for title in set.union(*titles) - self._stable}:
            names = [each.name for each in set.union(*titles) - self._stable if each.kind == kind]
            words = zip(*(name.split("-")[:-1] for name in names), strict=False)
            shared = takewhile(lambda column: len(set(column)) == 1, words)
            self._stems[kind] = "".join(f"{column[0]}-" for column in shared)

    def _titles(self, history: History) -> tuple[dict[str, Title], dict[str, str]]:
        """The title of each UID, and what replaces the UIDs and the names left to chance."""
        titles, aliases = {}, {history.namespace: NAMESPACE}
        for uid, obj in history.seen.items():
            name, stem = name_of(obj), obj["metadata"].get("generateName")
            is_generated = stem and name.startswith(stem[:58]) and len(name) == len(stem[:58]) + 5
            title = Title(
                kind_of(obj),
                _replaced(obj["metadata"].get("namespace", ""), aliases),
                _replaced(f"{stem}*" if is_generated else name, aliases),
            )
            if title.kind in self._stems and title not in self._stable:
                title = title._replace(name=f"{self._stems[title.kind]}*")
            titles[uid] = title
            # A run beside others does not see what is made elsewhere, such as a claim's volume.
            if title.kind in self.kinds or namespace_of(obj) == history.namespace:
                aliases[uid] = f"<uid of {title}>"
                if title.name.endswith("*") and len(name) >= _SHORTEST_ALIAS:
                    aliases[name] = title.name
        aliases.pop("", None)
        return titles, aliases

    def titles_in(self, history: History) -> dict[str, Title]:
        return self._titles(history)[0]

    def state_of(self, history: History, kinds: set[Kind]) -> State:
        titles, aliases = self._titles(history)
        known = re.compile("|".join(map(re.escape, sorted(aliases, key=len, reverse=True))))

        def plain(text: str) -> str:
            return known.sub(lambda found: aliases[found[0]], text)

        def count(objects: Iterable[Json]) -> Counter[Title]:
            return Counter(titles[uid_of(obj)] for obj in objects if kind_of(obj) in kinds)

        changed = [
            obj
            for key, obj in history.objects.items()
            if kind_of(obj) in kinds and not _is_as_it_was(obj, history.first_changes[key].old)
        ]
        fields: dict[Title, Fields] = defaultdict(dict)
        for obj in changed:
            together = fields[titles[uid_of(obj)]]
            for path, values in fields_of(obj).items():
                path = tuple(map(plain, path))
                together[path] = sorted([*together.get(path, ()), *map(plain, values)])
        restless = {
            (titles[uid_of(obj)], WHOLE if path[:1] == WHOLE else tuple(map(plain, path)))
            for obj, path in history.restless
            if uid_of(obj) in titles
        }
        return State(
            count(changed), dict(fields), count(history.created), count(history.deleted), restless
        )


def _replaced(text: str, aliases: Mapping[str, str]) -> str:
    for name in sorted((name for name in aliases if name and name in text), key=len, reverse=True):
        text = text.replace(name, aliases[name])
    return text


def _is_as_it_was(obj: Json, before: Json | None) -> bool:
    return before is not None and fields_of(obj) == fields_of(before)
