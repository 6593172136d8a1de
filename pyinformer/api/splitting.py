"""Splitting JSON one level deep, however deeply it is nested below that.

msgspec recurses even through what it skips, and gives up near 1,000 levels. The API server stores
up to 10,000, and one such object must not stop the list or watch that holds it.
"""

import re

import msgspec
from msgspec import Raw

MAX_DEPTH = 10_010  # The server's limit, and room for a list around the object.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode

Json = bytes | memoryview | Raw


def split_object(data: Json) -> dict[str, Raw]:
    try:
        return _decode_members(data)
    except RecursionError:
        outline, parts = _outline(bytes(data))
        return {name: _restored(raw, parts) for name, raw in _decode_members(outline).items()}


def split_array(data: Json) -> list[Raw]:
    try:
        return _decode_items(data)
    except RecursionError:
        outline, parts = _outline(bytes(data))
        return [_restored(raw, parts) for raw in _decode_items(outline)]


def _outline(data: bytes) -> tuple[bytes, list[Raw]]:
    """`data` with `[n]` in place of each container inside it, and those containers."""
    outline: list[bytes] = []
    parts: list[Raw] = []
    depth = copied = start = 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == 2:
                start = token.start()
            elif depth > MAX_DEPTH:
                raise ValueError("it is nested more than 10,000 levels deep")
        elif token[2]:
            depth -= 1
            if depth == 1:
                outline += data[copied:start], b"[%d]" % len(parts)
                parts.append(Raw(data[start : token.end()]))
                copied = token.end()
    return b"".join([*outline, data[copied:]]), parts


def _restored(raw: Raw, parts: list[Raw]) -> Raw:
    text = bytes(raw)
    return parts[int(text[1:-1])] if text.startswith(b"[") else raw
