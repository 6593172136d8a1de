"""Objects as plain JSON, from a request, a reply or etcd, whichever encoding they come in."""

import json
from typing import Any, NamedTuple

Json = dict[str, Any]

_PROTOBUF = b"k8s\0"
_METADATA_FIELDS = {1: "name", 2: "generateName", 3: "namespace", 5: "uid", 6: "resourceVersion"}
_VARINT, _DELIMITED = 0, 2


class Kind(NamedTuple):
    group: str
    name: str


def kind_of(obj: Json) -> Kind:
    return Kind(obj["apiVersion"].rpartition("/")[0], obj["kind"])


def name_of(obj: Json) -> str:
    return str(obj["metadata"].get("name", ""))


def namespace_of(obj: Json) -> str:
    """A Namespace counts as being in itself."""
    is_namespace = kind_of(obj) == ("", "Namespace")
    return name_of(obj) if is_namespace else str(obj["metadata"].get("namespace", ""))


def uid_of(obj: Json) -> str:
    return str(obj["metadata"].get("uid", ""))


def is_owned_by(obj: Json, owner: Json) -> bool:
    return any(each["uid"] == uid_of(owner) for each in obj["metadata"].get("ownerReferences", ()))


def decode(data: bytes) -> Json | None:
    """Of a protobuf object, this reads only the kind and the identity. None is for a non-object."""
    try:
        found = _from_protobuf(data) if data.startswith(_PROTOBUF) else json.loads(data)
    except (ValueError, LookupError):
        return None
    return found if isinstance(found, dict) and isinstance(found.get("metadata"), dict) else None


def _from_protobuf(data: bytes) -> Json:
    envelope = _fields(data.removeprefix(_PROTOBUF))
    type_meta, metadata = _fields(envelope[1]), _fields(_fields(envelope[2])[1])
    return {
        "apiVersion": type_meta[1].decode(),
        "kind": type_meta[2].decode(),
        "metadata": {
            name: metadata[number].decode()
            for number, name in _METADATA_FIELDS.items()
            if metadata.get(number)
        },
    }


def _fields(message: bytes) -> dict[int, bytes]:
    """The strings and the nested messages, by their field numbers."""
    found, at = {}, 0
    while at < len(message):
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        if tag & 7 == _DELIMITED:
            found[tag >> 3], at = message[at : at + value], at + value
        elif tag & 7 != _VARINT:
            break
    return found


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = message[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value, at
