"""The recording file: gzip around lines of JSON, as docs/reference/recordings.md defines it."""

import codecs
import gzip
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Raw

from pyinformer.api import ResourceType
from pyinformer.api.splitting import decode_top_level

FORMAT = "pyinformer-recording"
VERSION = 1
MAX_LINE_BYTES = 64 * 1024 * 1024
MAX_BYTES = 4 * 1024**3
_MAX_TRAILING_BYTES = 1024 * 1024

EntryType = Literal["LISTED", "ADDED", "MODIFIED", "DELETED"]


class RecordingError(ValueError):
    """A recording cannot be read or written."""


class _Signature(msgspec.Struct):
    format: str
    version: int


class _Kind(msgspec.Struct):
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool


class _Header(_Signature):
    kinds: list[_Kind]


class _Line(msgspec.Struct, omit_defaults=True):
    type: EntryType | Literal["END"]
    at: Annotated[float, msgspec.Meta(ge=0)]
    kind: int = -1
    object: Raw = Raw()


class Entry(NamedTuple):
    type: EntryType
    at: float
    """Seconds since the lists were complete."""
    kind: ResourceType
    json: bytes


@dataclass(frozen=True)
class Recording:
    kinds: Sequence[ResourceType]
    entries: Sequence[Entry]


def header_line(kinds: Sequence[ResourceType]) -> bytes:
    described = [
        _Kind(k.group, k.version, k.kind, k.plural or "", bool(k.namespaced)) for k in kinds
    ]
    return msgspec.json.encode(_Header(FORMAT, VERSION, described)) + b"\n"


def entry_line(type: EntryType, at: float, kind: int, json: bytes) -> bytes:
    return msgspec.json.encode(_Line(type, round(at, 4), kind, Raw(json))) + b"\n"


def end_line(at: float) -> bytes:
    return msgspec.json.encode(_Line("END", round(at, 4))) + b"\n"


def read_recording(path: str | os.PathLike[str]) -> Recording:
    """Read the whole file. This blocks."""
    try:
        with gzip.open(path) as file:
            return _parse(file)
    except EOFError:
        cause = "it is truncated"
    except (gzip.BadGzipFile, zlib.error) as error:
        cause = f"it is damaged, or is no recording ({error})"
    except OSError as error:
        cause = error.strerror or str(error)
    except RecordingError as error:
        cause = str(error)
    raise RecordingError(f"cannot read the recording {path}: {cause}")


def _kinds(first_line: bytes) -> list[ResourceType]:
    try:
        signature = msgspec.json.decode(first_line, type=_Signature)
        if signature.format == FORMAT:
            if signature.version != VERSION:
                raise RecordingError(
                    f"it has format version {signature.version}; this pyinformer reads {VERSION}"
                )
            header = msgspec.json.decode(first_line, type=_Header)
            return [ResourceType(*msgspec.structs.astuple(kind)) for kind in header.kinds]
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        pass
    raise RecordingError("it is no pyinformer recording")


def _parse(file: gzip.GzipFile) -> Recording:
    lines = iter(partial(file.readline, MAX_LINE_BYTES + 1), b"")
    kinds, decode = (
        _kinds(next(lines, b"").removeprefix(codecs.BOM_UTF8)),
        msgspec.json.Decoder(_Line).decode,
    )
    entries: list[Entry] = []
    size = 0
    for number, text in enumerate(lines, 2):
        size += len(text)
        if len(text) > MAX_LINE_BYTES or size > MAX_BYTES:
            raise RecordingError(f"line {number} passes the limit of 64 MiB a line or 4 GiB in all")
        try:
            line = decode_top_level(decode, text)
        except (msgspec.DecodeError, RecursionError, ValueError) as error:
            raise RecordingError(f"line {number} is damaged: {error}") from None
        if line.type == "END":
            rest = file.read(_MAX_TRAILING_BYTES + 1)  # At the end, gzip verifies its checksum.
            if rest.strip() or len(rest) > _MAX_TRAILING_BYTES:
                raise RecordingError(f"it goes on after its end at line {number}")
            return Recording(kinds, entries)
        if not 0 <= line.kind < len(kinds) or not line.object:
            raise RecordingError(f"line {number} lacks its object, or its kind")
        entries.append(Entry(line.type, line.at, kinds[line.kind], bytes(line.object)))
    raise EOFError
