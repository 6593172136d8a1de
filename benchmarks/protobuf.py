"""Kubernetes' protobuf envelopes, around objects that the Go peer has encoded."""

import base64
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pyinformer.testing.replay.tracks import Track

CONTENT_TYPE = "application/vnd.kubernetes.protobuf"


def to_protobuf(go_peer: Path, documents: Sequence[bytes]) -> list[bytes]:
    output = subprocess.check_output([go_peer, "encode"], input=b"\n".join(documents))
    return [base64.b64decode(line) for line in output.split()]


def _member(number: int, content: bytes | str) -> bytes:
    """A length-delimited field: its tag, its length as a varint, and its content."""
    data = content.encode() if isinstance(content, str) else content
    head, length = bytearray([number << 3 | 2]), len(data)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + data


class ProtobufTrack(Track):
    content_type: ClassVar[str] = CONTENT_TYPE

    def _envelope(self, kind: str, message: bytes) -> bytes:
        type_meta = _member(1, self.kind.api_version) + _member(2, kind)
        return b"k8s\0" + _member(1, type_meta) + _member(2, message)

    def frame(self, type: str, obj: bytes) -> bytes:
        event = _member(1, type) + _member(2, _member(1, self._envelope(self.kind.kind, obj)))
        return len(event).to_bytes(4) + event

    def bookmark(self, version: int, annotations: dict[str, str]) -> bytes:
        entries = (_member(12, _member(1, k) + _member(2, v)) for k, v in annotations.items())
        return self.frame("BOOKMARK", _member(1, _member(6, str(version)) + b"".join(entries)))

    def page(self, items: Sequence[bytes], continue_at: str) -> bytes:
        metadata = _member(1, _member(2, str(self.first_version)) + _member(3, continue_at))
        members = b"".join(_member(2, item) for item in items)
        return self._envelope(f"{self.kind.kind}List", metadata + members)
