"""Field selectors."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from pyinformer.api.kinds import Resource

_PATH = re.compile(r"[^\s\\,=!]+")
_TERM = re.compile(rf"({_PATH.pattern})(!=|==|=)((?:[^\\,=]|\\[\\,=])*+)(?:,|\Z)")


class _Term(NamedTuple):
    path: str
    equal: bool
    value: str

    def holds(self, document: Any) -> bool:
        for step in self.path.split("."):
            document = document.get(step) if isinstance(document, dict) else None
        if document is None:
            # An absent field matches its zero value, whose type we do not know.
            return (self.value in ("", "false", "0")) == self.equal
        text = str(document).lower() if isinstance(document, bool) else str(document)
        return (text == self.value) == self.equal

    def __str__(self) -> str:
        return self.path + ("=" if self.equal else "!=") + re.sub(r"[\\,=]", r"\\\g<0>", self.value)


def _terms(source: str | Mapping[str, str]) -> Iterator[_Term]:
    if not isinstance(source, str):
        for path, value in source.items():
            if not _PATH.fullmatch(path):
                raise ValueError(f"{path!r} is not a field path")
            yield _Term(path, True, value)
        return
    position = 0
    while position < len(source):
        term = _TERM.match(source, position)
        if term is None:
            raise ValueError(f"cannot read the field selector {source!r} at column {position + 1}")
        yield _Term(term[1], term[2] != "!=", re.sub(r"\\(.)", r"\1", term[3]))
        position = term.end()


class FieldSelector:
    """A field selector, from kubectl's syntax or from a map, whose values are escaped for you.

    An empty one matches everything, and is false.
    """

    __slots__ = ("_terms",)

    def __init__(self, source: "FieldSelectorLike" = "") -> None:
        self._terms: tuple[_Term, ...] = (
            source._terms
            if isinstance(source, FieldSelector)
            else tuple(sorted(set(_terms(source))))
        )

    def matches(self, obj: Resource) -> bool:
        """Whether the object matches, judged by following each path through its JSON.

        A few selectable fields, such as an Event's `source`, are not JSON paths. Only the server
        can match those.
        """
        if not self._terms:
            return True
        document = obj.to_dict()
        return all(term.holds(document) for term in self._terms)

    def __bool__(self) -> bool:
        return bool(self._terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FieldSelector) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(self._terms)

    def __str__(self) -> str:
        return ",".join(map(str, self._terms))

    def __repr__(self) -> str:
        return f"FieldSelector({str(self)!r})"


FieldSelectorLike: TypeAlias = str | Mapping[str, str] | FieldSelector
