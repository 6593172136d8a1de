"""Finding secret values wherever they recur, in the spellings that programs give them."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

from pyinformer.api import Resource, ResourceType
from pyinformer.cli.diff.secret_fields import HIDDEN, has_secrets, secrets_in

# Anything shorter, such as `true` or a port, would be found all over the report.
_MIN_VALUE, _MIN_LINE = 6, 16
_MAX_CREDENTIAL = 4096
"""A longer value is a file, which nobody puts into a URL or a header."""


def _within_base64(value: bytes) -> Iterator[str]:
    """Yields the characters that `value` decides in the base64 of a text that contains it."""
    for before in range(3):
        text = base64.b64encode(bytes(before) + value).decode()
        yield text[(4 * before + 2) // 3 : 4 * (before + len(value)) // 3]


def _spellings(value: bytes) -> Iterator[str]:
    """Yields the value as base64, URLs, SQL, JSON, Go and `repr` would write it."""
    yield base64.b64encode(value).decode()
    if _MIN_VALUE <= len(value := value.strip()) <= _MAX_CREDENTIAL:
        yield from (repr(value)[2:-1], quote(value), quote(value, safe=""), quote_plus(value))
        yield from _within_base64(value)
    with suppress(UnicodeDecodeError):
        lines = (line.strip() for line in value.decode().splitlines())
        for each in {value.decode(), *(line for line in lines if len(line) >= _MIN_LINE)}:
            yield from (each, each.replace("'", "''"), repr(each)[1:-1])
            yield from (json.dumps(each, ensure_ascii=flag)[1:-1] for flag in (True, False))


class SecretValues:
    """The secret values that a run has seen. An annotation, a variable or an error may hold one."""

    def __init__(self) -> None:
        self._by_start: dict[str, frozenset[int]] = {}
        """The lengths of the values that begin with a text."""
        self._values: set[str] = set()
        self._learnt: set[str] = set()

    def learn(self, kind: ResourceType, obj: Any) -> None:
        for stored in set(secrets_in(kind, obj)) - self._learnt:
            self._learnt.add(stored)
            texts = [*_spellings(stored.encode(errors="replace"))]
            with suppress(ValueError):
                texts += _spellings(base64.b64decode(stored, validate=True))
            for text in texts:
                if len(start := text[:_MIN_VALUE]) == _MIN_VALUE:
                    self._values.add(text)
                    self._by_start[start] = self._by_start.get(start, frozenset()) | {len(text)}

    def learn_from(self, obj: Resource) -> None:
        if has_secrets(obj.resource_type):
            self.learn(obj.resource_type, obj.to_dict())

    def without(self, text: str, mask: Callable[[str], str] = lambda _: HIDDEN) -> str:
        """This takes one pass, however many values there are, and they may overlap."""
        spans: list[list[int]] = []
        for at in range(len(text) - _MIN_VALUE + 1) if self._values else ():
            for length in self._by_start.get(text[at : at + _MIN_VALUE], ()):
                if text[at : at + length] in self._values:
                    if not spans or at >= spans[-1][1]:
                        spans.append([at, at])
                    spans[-1][1] = max(spans[-1][1], at + length)
        parts, shown_from = list[str](), 0
        for start, end in spans:
            parts += text[shown_from:start], mask(text[start:end])
            shown_from = end
        return "".join(parts) + text[shown_from:]
