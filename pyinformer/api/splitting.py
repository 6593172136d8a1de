"""Splitting JSON into its top-level members, even if msgspec cannot parse their values.

The API server stores some fields as the bytes that it was sent, and msgspec refuses two things in
those even while it skips them: nesting past about 1,000 levels, and half of a surrogate pair, such
as `"\\ud800"`. One such object must not stop the list or watch that holds it.
"""

import re
import sys
from array import array
from collections.abc import Callable
from itertools import accumulate
from typing import TypeVar

import msgspec
from msgspec import Raw

V = TypeVar("V")
Json = bytes | bytearray | memoryview | Raw

MAX_DEPTH = 10_100  # The server's limit, and room for the object and the list around a field.

_HIGH, _LOW = rb"\\u[dD][89abAB]\w\w", rb"\\u[dD][c-fC-F]\w\w"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b.{6})" % (_HIGH, _LOW, _LOW, _HIGH))
_OPEN, _CLOSE = b"\x01", b"\xff"
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_NOT_OUTLINE = bytes(byte for byte in range(256) if byte not in b'[]{}"')
_WINDOW = 64 * 1024
_MAX_BLOCK = 1024

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


def split_object(data: Json) -> dict[str, Raw]:
    return decode_top_level(_decode_members, data)


def split_array(data: Json) -> list[Raw]:
    return decode_top_level(_decode_items, data)


def check_depth(data: bytes) -> None:
    """Raises `ValueError` for an object or array that is nested more deeply than the server allows.

    Before Python 3.14 the recursion limit stops msgspec sooner, and `decode_top_level` then checks.
    """
    if sys.version_info < (3, 14) or len(data) < 2 * MAX_DEPTH:
        return
    # Only brackets and quotes are kept. Most strings are then empty, as are the innermost objects,
    # and dropping those costs the outline one level at most.
    outline = _without_escapes(bytearray(data)).translate(None, _NOT_OUTLINE)
    outline = outline.replace(b'""', b"").replace(b"{}", b"")
    if len(outline) > 2 * MAX_DEPTH:
        steps = _depth_steps(outline)
        _closing_bracket(steps, steps.find(_OPEN) + 1)


def decode_top_level(decode: Callable[[Json], V], data: Json) -> V:
    """Returns `decode(data)`, even if msgspec cannot skip some nested value.

    The decoder must take every nested object and array as a `Raw`.
    """
    try:
        return decode(data)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, RecursionError):
        pass
    # A `Raw` is a view into its buffer. So a masked copy of the same length is decoded, and
    # overwriting that copy with the original then gives each `Raw` its true bytes.
    masked = _without_lone_surrogates(bytes(data))
    try:
        value = decode(masked)
    except RecursionError:
        _blank_inner_containers(masked)
        value = decode(masked)
    masked[:] = memoryview(data)
    return value


def _without_lone_surrogates(data: bytes) -> bytearray:
    """Replaces each lone surrogate with U+FFFD, which is what Go reads it as."""
    replaced = bytearray()
    while (start := len(replaced)) < len(data):
        # A regular expression holds the GIL, so it gets one window at a time.
        window = data[start : data.find(b'"', start + _WINDOW) + 1 or None]
        if (b"\\ud" in window or b"\\uD" in window) and b"\0" not in window:
            # A backslash that is itself escaped begins no escape.
            window = _LONE_SURROGATE.sub(rb"\\ufffd", window.replace(b"\\\\", b"\0\0"))
            window = window.replace(b"\0\0", b"\\\\")
        replaced += window
    return replaced


def _without_escapes(data: bytearray) -> bytearray:
    """Every quote in the result begins or ends a string."""
    return data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data


def _depth_steps(data: bytearray) -> bytes:
    """Returns one signed byte per input byte: 1 for an opening bracket and -1 for a closing one.

    Every other byte, and any bracket inside a string, gives 0.
    """
    plain = _without_escapes(data)
    steps, in_string = [], 0
    for start in range(0, len(plain), _WINDOW):
        pieces = bytes(plain[start : start + _WINDOW]).split(b'"')
        strings = slice(1 - in_string, None, 2)
        pieces[strings] = map(bytes, map(len, pieces[strings]))
        steps.append(b'"'.join(pieces).translate(_STEPS))
        in_string = (in_string + len(pieces) - 1) % 2
    return b"".join(steps)


def _blank_inner_containers(data: bytearray) -> None:
    steps = _depth_steps(data)
    end = steps.find(_OPEN)
    while start := steps.find(_OPEN, end + 1) + 1:
        end = _closing_bracket(steps, start)
        data[start:end] = b" " * (end - start)


def _closing_bracket(steps: bytes, position: int) -> int:
    """Where the container ends whose contents begin at `position`."""
    depth, size = 1, 16
    while block := steps[position : position + size]:
        closing = block.count(_CLOSE)
        # A block with too few closing brackets cannot end the container, so it is only counted.
        if closing >= depth and 0 in _depths(block.replace(b"\0", b""), depth):
            return position + _depths(block, depth).index(0) - 1
        depth += block.count(_OPEN) - closing
        if depth > MAX_DEPTH:
            raise ValueError("it is nested more than 10,000 levels deep")
        position, size = position + size, min(2 * size, _MAX_BLOCK)
    raise ValueError("it ends in the middle of an object or array")


def _depths(steps: bytes, before: int) -> list[int]:
    return list(accumulate(array("b", steps), initial=before))
