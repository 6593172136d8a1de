"""Label selectors."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from pyinformer.api.codec import MALFORMED
from pyinformer.api.meta.v1 import LabelSelector, LabelSelectorRequirement

S = TypeVar("S")

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_WORD = r"[^\s,()=!<>]"
_TERM = re.compile(
    rf"\s*+(?:!\s*+(?P<absent>{_WORD}++)"
    rf"|(?P<key>{_WORD}++)(?:\s*+(?P<sign>==|!=|=|<|>)\s*+(?P<value>{_WORD}*+)"
    rf"|\s++(?P<word>in|notin)\s*+\((?P<values>[^()]*+)\))?)\s*+(?P<end>,|\Z)"
)
_MAX_SCANNED = 32
_SIGNS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt", "in": "In", "notin": "NotIn"}


class _Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == "Gt" else int(value) < bound

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) > 1:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[self.operator]
        return f"{self.key}{sign}{self.values[0]}"


def _requirement(key: str, operator: str, *values: str) -> _Requirement:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a valid label key")
    for value in values:
        if not isinstance(value, str) or not _VALUE.fullmatch(value):
            raise ValueError(f"{value!r} is not a valid value for label {key!r}")
    if operator in ("Exists", "DoesNotExist"):
        if values:
            raise ValueError(f"{operator} on label {key!r} takes no values")
    elif operator in ("In", "NotIn"):
        if not values:
            raise ValueError(f"{operator} on label {key!r} needs a value")
    elif operator not in ("Gt", "Lt"):
        raise ValueError(f"{operator!r} is not a selector operator")
    elif len(values) != 1 or not _INTEGER.fullmatch(values[0]):
        raise ValueError(f"comparing label {key!r} needs one integer")
    return _Requirement(key, operator, tuple(sorted(set(values))))


def _parse(text: str) -> Iterator[_Requirement]:
    position, more = 0, bool(text.strip())
    while more:
        term = _TERM.match(text, position)
        if term is None:
            raise ValueError(f"cannot read the label selector {text!r} at column {position + 1}")
        if term["absent"]:
            yield _requirement(term["absent"], "DoesNotExist")
        elif term["sign"]:
            yield _requirement(term["key"], _SIGNS[term["sign"]], term["value"])
        elif term["word"]:
            values = map(str.strip, term["values"].split(","))
            yield _requirement(term["key"], _SIGNS[term["word"]], *values)
        else:
            yield _requirement(term["key"], "Exists")
        position, more = term.end(), bool(term["end"])


class _Expression(msgspec.Struct, gc=False):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Expressions(msgspec.Struct, gc=False, rename="camel"):
    match_expressions: tuple[_Expression, ...] = ()


_decode_expressions = msgspec.json.Decoder(_Expressions).decode


def _expressions(selector: LabelSelector) -> Sequence[_Expression | LabelSelectorRequirement]:
    """Decodes all expressions in one call, which is much faster than reading their fields."""
    try:
        return _decode_expressions(selector._raw).match_expressions
    except MALFORMED:
        # The slower typed fields accept a null, and name any fault.
        return selector.match_expressions


def _requirements(source: str | Mapping[str, str] | LabelSelector) -> Iterator[_Requirement]:
    if isinstance(source, str):
        yield from _parse(source)
    elif isinstance(source, LabelSelector):
        yield from _requirements(source.match_labels)
        for expression in _expressions(source):
            yield _requirement(expression.key, expression.operator, *expression.values)
    elif isinstance(source, (dict, Mapping)):
        for key, value in source.items():
            yield _requirement(key, "In", value)
    else:
        raise TypeError(f"a selector is text, a dict or a LabelSelector, not {source!r}")


class _KeyIndex:
    """Indexes a large selector by key, so that a match need not try each requirement."""

    def __init__(self, requirements: tuple[_Requirement, ...]) -> None:
        self._present: set[str] = set()
        self._absent: set[str] = set()
        self._allowed: dict[str, set[str]] = {}
        self._refused: dict[str, set[str]] = {}
        self._comparisons: list[_Requirement] = []
        for requirement in requirements:
            key, operator, values = requirement
            if operator == "NotIn":
                self._refused.setdefault(key, set()).update(values)
            elif operator == "DoesNotExist":
                self._absent.add(key)
            else:
                self._present.add(key)
                if operator == "In":
                    self._allowed.setdefault(key, set(values)).intersection_update(values)
                elif operator != "Exists":
                    self._comparisons.append(requirement)

    def holds(self, labels: Mapping[str, str]) -> bool:
        keys = labels.keys()
        return (
            keys >= self._present
            and keys.isdisjoint(self._absent)
            and all(labels[key] in values for key, values in self._allowed.items())
            and not any(labels[key] in self._refused[key] for key in keys & self._refused.keys())
            and all(comparison.holds(labels) for comparison in self._comparisons)
        )


_Parsed = tuple[tuple[_Requirement, ...], tuple[_Requirement | _KeyIndex, ...]]
"""This holds the sorted requirements, and the checks that `matches` runs for them."""


def _parsed(source: str | Mapping[str, str] | LabelSelector) -> _Parsed:
    ordered = tuple(sorted(set(_requirements(source))))
    size = sum(len(each.values) or 1 for each in ordered)
    return ordered, ordered if size <= _MAX_SCANNED else (_KeyIndex(ordered),)


class Selector:
    """A label selector, from kubectl's syntax, a map of labels or a `LabelSelector`.

    An empty one matches everything, and is false. Keys and values that Kubernetes would refuse
    raise ValueError, so a value from a map can never add a term of its own.
    """

    __slots__ = ("_checks", "_requirements")

    def __init__(self, source: "SelectorLike" = "") -> None:
        found: _Parsed
        if isinstance(source, Selector):
            found = source._requirements, source._checks
        elif not isinstance(source, LabelSelector):
            found = ((), ()) if source == "" else _parsed(source)
        # The result is cached on the immutable model, which every reconcile of its owner parses.
        elif "_parsed" in (remembered := vars(source)):
            found = remembered["_parsed"]
        else:
            found = remembered["_parsed"] = _parsed(source)
        self._requirements: tuple[_Requirement, ...] = found[0]
        self._checks: tuple[_Requirement | _KeyIndex, ...] = found[1]

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether an object with these labels is selected."""
        for requirement in self._checks:  # noqa: SIM110 - all() is slower.
            if not requirement.holds(labels):
                return False
        return True

    def _as_expressions(self) -> list[LabelSelectorRequirement]:
        if any(each.operator in ("Gt", "Lt") for each in self._requirements):
            raise ValueError(f"{self} compares numbers, which an object's selector cannot do")
        return [
            LabelSelectorRequirement(key=key, operator=operator, values=values or None)
            for key, operator, values in self._requirements
        ]

    def __bool__(self) -> bool:
        return bool(self._requirements)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Selector) and self._requirements == other._requirements

    def __hash__(self) -> int:
        return hash(self._requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self._requirements))

    def __repr__(self) -> str:
        return f"Selector({str(self)!r})"


SelectorLike: TypeAlias = str | Mapping[str, str] | LabelSelector | Selector


EVERYTHING: Any = Selector()
"""This is the default of an argument that goes through `narrowing`, which knows it by identity."""


def narrowing(parse: Callable[[Any], S], given: object, argument: str) -> S:
    """Parses a selector that limits what is changed, where an empty one is surely a mistake."""
    if given is EVERYTHING:
        return parse("")
    if given is None or not (selector := parse(given)):
        raise ValueError(f"{argument} is empty and would match everything; to mean that, omit it")
    return selector


def match_expressions(selector: SelectorLike) -> list[LabelSelectorRequirement]:
    """Returns the selector as `matchExpressions`. Raises `ValueError` if it uses `<` or `>`."""
    return Selector(selector)._as_expressions()


def required_values(selector: Selector) -> list[tuple[str, tuple[str, ...]]]:
    """Each label that must have one of some values, with those values."""
    return [(each.key, each.values) for each in selector._requirements if each.operator == "In"]
