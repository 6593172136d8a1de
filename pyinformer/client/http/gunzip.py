"""Inflating a gzip body as it arrives."""

import zlib
from typing import Protocol

_GZIP = zlib.MAX_WBITS | 16
# zlib copies the input that is left at the end of each member, so it is given little at a time.
_SLICE_BYTES = 16 * 1024


class _Decompressor(Protocol):
    """zlib gives the type of its own no public name."""

    @property
    def eof(self) -> bool: ...
    @property
    def unconsumed_tail(self) -> bytes: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: memoryview, /, max_length: int) -> bytes: ...


class Gunzip:
    """Reads any number of gzip members. The API server may end one at each flush of a watch."""

    def __init__(self) -> None:
        self._input = memoryview(b"")
        self._member: _Decompressor | None = None

    @property
    def is_inside_member(self) -> bool:
        return self._member is not None

    def feed(self, data: bytes) -> None:
        """Call this only when `read` has nothing more to give."""
        self._input = memoryview(data)

    def read(self, limit: int) -> list[bytes]:
        """Up to `limit` bytes, or nothing if that needs more input. Raises `zlib.error`."""
        chunks = []
        while limit and (self._input or self._member is not None):
            member = self._member or zlib.decompressobj(_GZIP)
            given = self._input[:_SLICE_BYTES]
            chunk = member.decompress(given, limit)
            left = member.unused_data if member.eof else member.unconsumed_tail
            self._input = self._input[len(given) - len(left) :]
            self._member = None if member.eof else member
            if chunk:
                chunks.append(chunk)
                limit -= len(chunk)
            elif not given:
                break
        return chunks
