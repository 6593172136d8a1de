"""Kubernetes' cron grammar, rewritten into expressions that cronsim reads the same way."""

import re
from typing import NamedTuple

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_NUMBER = re.compile(r"\+?0*([0-9]{1,18})")
_ANY = "*"


class _Field(NamedTuple):
    name: str
    least: int
    most: int
    words: str = ""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of week", 0, 6, "sun mon tue wed thu fri sat"),
)


def plain_expression(text: str) -> str | None:
    """Five fields, each `*` or a list of numbers. None if a field leaves no time to match.

    A day must match both day fields if either is `*`, and otherwise one of them.
    """
    if text.startswith("@") and text not in _DESCRIPTORS:
        raise ValueError(f"unrecognized descriptor: {text}")
    words = _DESCRIPTORS.get(text, text).split()
    if len(words) != len(_FIELDS):
        raise ValueError(f"expected exactly {len(_FIELDS)} fields, found {len(words)}")
    minute, hour, day, month, weekday = map(_plain_field, words, _FIELDS)
    if _ANY not in (day, weekday) and (day or weekday):
        day, weekday = day or _ANY, weekday or _ANY  # A lone comma adds no day to the other's.
    fields = minute, hour, day, month, weekday
    return " ".join(fields) if all(fields) else None


def _plain_field(text: str, field: _Field) -> str:
    terms = [_term(term, field) for term in dict.fromkeys(text.split(",")) if term]
    if None in terms:
        return _ANY
    return ",".join(map(str, sorted({value for term in set(terms) for value in term or ()})))


def _term(term: str, field: _Field) -> range | None:
    """None is no restriction. Unlike in other crons, `*/2` is one."""
    span, slash, stride = term.partition("/")
    step = _number(stride, field) if slash else 1
    start, dash, end = span.partition("-")
    if start in ("*", "?"):
        if step == 1:
            return None
        first, last = field.least, field.most
    else:
        first = _value(start, field)
        last = _value(end, field) if dash else field.most if slash else first
    if not (step and field.least <= first <= last <= field.most):
        raise ValueError(f"{term!r} is no {field.name} from {field.least} to {field.most}")
    return range(first, last + 1, step)


def _value(text: str, field: _Field) -> int:
    words = field.words.split()
    return (
        field.least + words.index(text.lower()) if text.lower() in words else _number(text, field)
    )


def _number(text: str, field: _Field) -> int:
    if not (match := _NUMBER.fullmatch(text)):
        raise ValueError(f"{text!r} in the {field.name} is not a number")
    return int(match[1])
