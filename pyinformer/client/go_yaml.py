"""Reading and writing YAML so that it means the same to us and to Kubernetes' Go programs.

PyYAML gives other meanings to some unquoted values. To Go, `y` is a boolean and `1e3`, `0o17` and
`089` are numbers, while `1:30`, `=` and dates are text.
"""

import codecs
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
_EMITTER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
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

_CONTROL = re.compile("[^\t\n\r\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Ambiguous(str):
    """An unquoted value that PyYAML writes for text, and Go reads as a boolean or a number.

    It serves as text where text is expected, so that files saved with PyYAML still open.
    `as_go_reads` gives its other meaning, and `dump` leaves it unquoted.
    """


class _LimitError(ValueError):
    """The document is too large or too deep."""


class Limits:
    """Counts the values of one input, whether it is YAML or JSON, and refuses too many."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, values: int, depth: int = 0) -> None:
        self.count += values
        if depth > MAX_DEPTH:
            raise _LimitError("is nested too deeply")
        if self.count > MAX_VALUES:
            raise _LimitError(f"expands to more than {MAX_VALUES} values")


class TextError(ValueError):
    """The fault was found before the input was split into documents."""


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

    def __init__(self) -> None:
        self.event: yaml.NodeEvent | None = None
        """This is the value that was begun last, which a `ValueError` is about."""
        self._limits = Limits()
        self._anchors: dict[str | None, tuple[Any, int]] = {}

    def _children(self) -> Iterator[yaml.NodeEvent]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield event

    def documents(self, text: str) -> Iterator[Any]:
        self._limits.add(1)
        self._events: Iterator[yaml.Event] = yaml.parse(text, _PARSER)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                yield self.value(event)

    def value(self, event: yaml.NodeEvent, depth: int = 0) -> Any:
        self.event = event
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError("an alias has no anchor before it; quote text that begins with *")
            value, size = self._anchors[event.anchor]
            self._limits.add(size, depth)
            return value
        before = self._limits.count
        self._limits.add(1, depth)
        # An alias inside its own anchor would expand for ever, so it counts as over the limit.
        self._anchors[event.anchor] = None, MAX_VALUES
        if isinstance(event, yaml.ScalarEvent):
            self._limits.add(len(event.value) // 100)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        self._anchors[event.anchor] = value, self._limits.count - before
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


def decode(content: bytes) -> str:
    """The text without its byte order mark. Like Go, this reads UTF-16 that has such a mark."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "UTF-16" if is_wide else "UTF-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding).count("\n") + 1
        raise TextError(f"has a byte that is not {encoding} at line {line}") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, first_line: int) -> ValueError:
    cause, mark, context = error.problem or "", error.problem_mark, error.context_mark
    if "nesting depth" in cause:  # This is libyaml's own limit.
        return _LimitError("is nested too deeply")
    lines = text.splitlines()[mark.line :] if mark else []
    if mark and lines and lines[0][mark.column :].startswith("\t"):
        cause = "it has a tab where YAML allows only spaces"
    elif mark and context and context.line != mark.line:
        cause += f" {error.context} that begins at line {first_line + context.line}"
    return _invalid(cause, mark, first_line)


def _invalid(cause: str, mark: Any, first_line: int) -> ValueError:
    where = f" at line {first_line + mark.line}, column {mark.column + 1}" if mark else ""
    return ValueError(f"is not valid YAML{where}: {cause}")


def load_all(files: Iterable[str]) -> Iterator[Any]:
    """Each document, and None for an empty one. Lines and values are counted across the files.

    The message of a `ValueError` completes a sentence about the document, such as "is nested too
    deeply". It quotes none of the content, which may hold a token.
    """
    reader, first_line = _Reader(), 1
    for text in files:
        if control := _CONTROL.search(text):
            line = first_line + text.count("\n", 0, control.start())
            cause = f"it has the control character U+{ord(control[0]):04X}"
            raise TextError(f"is not valid YAML at line {line}: {cause}")
        try:
            yield from reader.documents(text)
        except _LimitError:
            raise
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, text, first_line) from None
        except ValueError as error:
            mark = reader.event and reader.event.start_mark
            raise _invalid(str(error), mark, first_line) from None
        first_line += text.count("\n")


def load(content: bytes) -> Any:
    """The first document of `load_all`."""
    return next(load_all([decode(content)]), None)


def from_json(data: bytes) -> bytes:
    """Escapes what YAML would misread in JSON, since the server parses an apply as YAML."""
    if data.isascii() and b"\x7f" not in data:
        return data
    return _NEEDS_ESCAPE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


class _Dumper(_EMITTER):  # type: ignore[misc, valid-type]
    def ignore_aliases(self, data: Any) -> bool:
        return True  # Go refuses a document with too large a share of aliases.

    def text(self, text: str) -> yaml.Node:
        quoted = _NEEDS_QUOTES.fullmatch(text) and not isinstance(text, Ambiguous)
        return yaml.ScalarNode(f"{_TAG}str", str(text), style="'" if quoted else None)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Ambiguous, _Dumper.text)


def dump(documents: Iterable[Any]) -> str:
    """YAML in which Go and PyYAML both read every `str` as text."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)
