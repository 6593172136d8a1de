"""The objects in a file of manifests, read as `kubectl apply -f` reads it."""

import json
import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from pyinformer.api import DecodeError, Resource, Unstructured
from pyinformer.api.known_kinds import built_in_class, custom_classes
from pyinformer.api.strict import decode_strictly, shown
from pyinformer.client import go_yaml

MAX_BYTES = 16 * 1024 * 1024
_STARTS_AS_JSON = re.compile(r"\s*\{", re.ASCII)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_MARK_AFTER_SEPARATOR = re.compile(r"^(---.*\n)\ufeff", re.MULTILINE)
_MARKED_FILE = re.compile(r"^\ufeff", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_END: Any = object()


def load_yaml(text: str | bytes) -> list[Resource]:
    """The objects of a YAML or JSON stream, in order, with each `List` replaced by its items.

    An object is typed if its kind is built in or the program has defined a `CustomResource` class
    for it, and is `Unstructured` otherwise. Raises `DecodeError`, which names the document and the
    path, for an unknown field or a value of the wrong type. A key without a value is left out.
    """
    if not isinstance(text, str | bytes):
        raise TypeError(f"load_yaml takes text, not a {type(text).__name__}; read the file first")
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    objects, own_classes = [], cache(custom_classes)
    for place, manifest in manifests_in(content):
        match manifest:
            case {"apiVersion": str(version), "kind": str(kind)} if version and kind:
                cls = built_in_class(version, kind) or own_classes().get((version, kind))
            case _:
                raise DecodeError(f"{place} is not an object with an apiVersion and a kind")
        try:
            objects.append(decode_strictly(cls or Unstructured.of(version, kind), manifest))
        except DecodeError as error:
            raise DecodeError(f"{place} ({_title(manifest)}): {error}") from None
    return objects


def manifests_in(content: bytes) -> Iterator[tuple[str, Any]]:
    """Yields each manifest's place, such as "document 2, item 1", and its plain data.

    Raises `DecodeError` for bad syntax and for input that is past a limit.
    """
    if len(content) > MAX_BYTES:
        raise DecodeError(f"the input is larger than {MAX_BYTES >> 20} MiB")
    documents, limits = _documents(content), go_yaml.Limits()
    for number in count(1):
        try:
            if (document := next(documents, _END)) is _END:
                return
            document = _plain(document, limits)
        except go_yaml.TextError as error:
            raise DecodeError(f"the input {error}") from None
        except ValueError as error:
            raise DecodeError(f"document {number} {error}") from None
        if document is not None:
            yield from _flattened(f"document {number}", document)


def _title(manifest: dict[str, Any]) -> str:
    match manifest:
        case {"metadata": {"name": str(name)}}:
            return f"{shown(manifest['kind'])} {shown(name)}"
    return shown(manifest["kind"])


def _documents(content: bytes) -> Iterator[Any]:
    """Yields each document. JSON is tried first, as YAML rejects some of it.

    YAML allows neither escaped surrogate pairs nor documents without a `---` between them.
    """
    text = go_yaml.decode(content)
    if _STARTS_AS_JSON.match(text):
        # The parser cannot be stopped midway, so its work is estimated from the punctuation.
        bare = _JSON_STRING.sub("", text, count=2 * go_yaml.MAX_VALUES)
        go_yaml.Limits().add(max(bare.count(","), bare.count("[") + bare.count("{")))
        try:
            yield from _json_stream(text)
            return
        except RecursionError:
            raise ValueError("is nested too deeply") from None
        except ValueError:
            pass  # YAML may start with a brace too.
    # kubectl ends the last line, which gives a block scalar there its final newline.
    text += "" if text.endswith("\n") else "\n"
    # Where files were joined, a byte order mark begins the next, with or without a `---`.
    yield from go_yaml.load_all(_MARKED_FILE.split(_MARK_AFTER_SEPARATOR.sub(r"\1", text)))


def _json_stream(text: str) -> list[Any]:
    documents: list[Any] = []
    decoder, end = json.JSONDecoder(), 0
    while len(documents) <= go_yaml.MAX_VALUES and (start := _NOT_SPACE.search(text, end)):
        document, end = decoder.raw_decode(text, start.start())
        documents.append(document)
    return documents


def _plain(value: Any, limits: go_yaml.Limits, depth: int = 0) -> Any:
    """The JSON value that kubectl would send. `limits` then cover JSON and expanded aliases too."""
    limits.add(1, depth)
    if isinstance(value, dict):
        return {_valid_unicode(key): _plain(each, limits, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(item, limits, depth + 1) for item in value]
    if isinstance(value := go_yaml.as_go_reads(value), float):
        if not math.isfinite(value):
            raise ValueError("has an infinity or a NaN, which JSON cannot hold")
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    return _valid_unicode(value) if isinstance(value, str) else value


def _valid_unicode(text: str) -> str:
    """Go reads half of a surrogate pair as the replacement character."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _flattened(place: str, manifest: Any) -> Iterator[tuple[str, Any]]:
    match manifest:
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            # The items of a list such as a PodList may leave out their own kind.
            implied = {"apiVersion": manifest.get("apiVersion"), "kind": kind.removesuffix("List")}
            for number, item in enumerate(items or (), 1):
                is_bare = isinstance(item, dict) and not item.keys() & implied.keys()
                yield from _flattened(
                    f"{place}, item {number}", implied | item if is_bare else item
                )
        case {"kind": "List"}:
            raise DecodeError(f"{place} is a List, which needs a list named items")
        case _:
            yield place, manifest
