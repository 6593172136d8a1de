"""Reading and writing YAML so that it means the same to us and to Kubernetes' Go programs.

PyYAML gives other meanings to some unquoted values. To Go, `y` is a boolean and `1e3`, `0o17` and
`089` are numbers, while `1:30`, `=` and dates are text.
"""

import math
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

MAX_VALUES = 500_000
MAX_DEPTH = 100
_TAG = "tag:yaml.org,2002:"
# libyaml is the ancestor of Go's parser, and like it reads JSON that is indented with tabs.
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PYYAML_RESOLVER: Any = yaml.resolver.Resolver()

_KEYWORDS: dict[str, Any] = {
    spelling: value
    for value, words in [
        (True, "y yes true on"),
        (False, "n no false off"),
        (None, "~ null"),
        (math.inf, ".inf +.inf"),
        (-math.inf, "-.inf"),
    ]
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, ".nan": math.nan, ".NaN": math.nan, ".NAN": math.nan}
_INTEGER = re.compile(r"[-+]?(0x[\da-f]+|0o[0-7]+|0b[01]+|(?P<octal>0[0-7]*)|[1-9]\d*)", re.A)
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?", re.A)
_FRACTION = re.compile(r"\.\d+(_\d+)*([eE][-+]?\d+(_\d+)*)?", re.A)
_TYPES_BY_TAG = {"bool": (bool,), "int": (int,), "float": (float, int), "null": (type(None),)}
_NEEDS_QUOTES = re.compile(r"[yYnN]|([-+]_*)?[.\d][\w.+-]*")
# JSON allows these characters unescaped. YAML refuses some, and reads the rest as line breaks.
_NEEDS_ESCAPE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf]")


class Ambiguous(str):
    """An unquoted value that PyYAML writes for text, and Go reads as a boolean or a number.

    It serves as text where text is expected, so that files saved with PyYAML still open.
    `as_go_reads` gives its other meaning, and `dump` leaves it unquoted.
    """


class _LimitError(ValueError):
    """The document is too large or too deep."""


def as_go_reads(value: Any) -> Any:
    """`value`, with a boolean or a number in place of each `Ambiguous` in it."""
    if isinstance(value, dict):
        return {key: as_go_reads(member) for key, member in value.items()}
    if isinstance(value, list):
        return [as_go_reads(item) for item in value]
    return _unquoted_value(str(value)) if isinstance(value, Ambiguous) else value


def _unquoted_value(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if not (text[0] in "+-0123456789" or _FRACTION.fullmatch(text)):
        return text
    # Go's parser also takes a sign after the prefix of a binary number.
    digits = re.sub(r"^0b([-+])", r"\g<1>0b", text.replace("_", "")).lower()
    if len(digits) < 100 and (integer := _INTEGER.fullmatch(digits)):
        value = int(digits, 8 if integer["octal"] else 0)
        if -(2**63) <= value < 2**64:
            return value
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag is None:
        if event.style or isinstance(value := _unquoted_value(text), str):
            return text
        pyyaml_tag = _PYYAML_RESOLVER.resolve(yaml.ScalarNode, text, (True, False))
        return Ambiguous(text) if pyyaml_tag == f"{_TAG}str" else value
    tag = event.tag.removeprefix(_TAG)
    if tag == "binary":
        return b64decode(text).decode(errors="replace")
    if tag not in _TYPES_BY_TAG:
        return text
    if type(value := _unquoted_value(text)) not in _TYPES_BY_TAG[tag]:
        raise ValueError("a value does not fit its tag")
    return value


def _json_key(key: Any) -> str:
    """Go turns YAML into JSON, whose keys are text."""
    if isinstance(key, dict | list):
        raise ValueError("a key is a collection")
    if isinstance(key := as_go_reads(key), float):
        return format(key, "g")
    return key if isinstance(key, str) else str(key).lower()


class _Reader:
    """Counts values as if aliases were written out, so that a small file cannot become huge."""

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._count = 0
        self._anchors: dict[str | None, tuple[Any, int]] = {}

    def _add(self, values: int) -> None:
        self._count += values
        if self._count > MAX_VALUES:
            raise _LimitError(f"expands to more than {MAX_VALUES} values")

    def _children(self) -> Iterator[yaml.NodeEvent]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield event

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                yield self.value(event)

    def value(self, event: yaml.NodeEvent, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise _LimitError("is nested too deeply")
        if isinstance(event, yaml.AliasEvent):
            value, size = self._anchors[event.anchor]
            self._add(size)
            return value
        before = self._count
        self._add(1)
        # An alias inside its own anchor would expand for ever, so it counts as over the limit.
        self._anchors[event.anchor] = None, MAX_VALUES
        if isinstance(event, yaml.ScalarEvent):
            self._add(len(event.value) // 100)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        self._anchors[event.anchor] = value, self._count - before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        children = self._children()
        for event in children:
            key, value = self.value(event, depth), self.value(next(children), depth)
            if key != "<<" or getattr(event, "style", True):
                mapping[_json_key(key)] = value
                continue
            # In Go, a merge key also replaces the keys that stand before it.
            for merged in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise ValueError("only maps can be merged")
                mapping.update(merged)
        return mapping


def load_all(content: bytes) -> Iterator[Any]:
    """Each document, and None for an empty one. The limit on values holds for all together.

    The message of a `ValueError` completes a sentence about the document, such as "is nested too
    deeply". It quotes none of the content, which may hold a token.
    """
    events = yaml.parse(content, _PARSER)
    try:
        yield from _Reader(events).documents()
    except _LimitError:
        raise
    except (yaml.YAMLError, ValueError, LookupError) as error:
        if "nesting depth" in (getattr(error, "problem", None) or ""):  # libyaml's own limit.
            raise _LimitError("is nested too deeply") from None
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ValueError(f"is not valid YAML{where}") from None


def load(content: bytes) -> Any:
    """The first document of `load_all`."""
    return next(load_all(content), None)


def from_json(data: bytes) -> bytes:
    """Escapes what YAML would misread in JSON, since the server parses an apply as YAML."""
    if data.isascii() and b"\x7f" not in data:
        return data
    return _NEEDS_ESCAPE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # Go refuses a document with too large a share of aliases.

    def text(self, text: str) -> yaml.Node:
        quoted = _NEEDS_QUOTES.fullmatch(text) and not isinstance(text, Ambiguous)
        return self.represent_scalar(f"{_TAG}str", str(text), "'" if quoted else None)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Ambiguous, _Dumper.text)


def dump(documents: Iterable[Any]) -> str:
    """YAML in which Go and PyYAML both read every `str` as text."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)
