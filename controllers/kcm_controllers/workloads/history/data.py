"""A revision's `data`. The Go binary and kubectl compare it byte by byte, so every byte counts."""

import json
from decimal import Decimal
from typing import Any

from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.core.v1 import PodTemplateSpec

_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
_NO_VOWELS = str.maketrans("0123456789", "456789bcdf")


def patch_for(template: PodTemplateSpec, *, as_floats: bool = False) -> dict[str, Any]:
    """The patch that restores `template`. With `as_floats`, integers lose what a float64 loses."""
    members = json.loads(template.to_json(), parse_int=_through_float if as_floats else int)
    return {"spec": {"template": {**members, "$patch": "replace"}}}


def _through_float(digits: str) -> int:
    # Go prints the shortest digits that identify the float, and pads them with zeros.
    return int(Decimal(repr(float(digits))))


def patch_in(revision: ControllerRevision) -> Any:
    return revision.to_dict().get("data")


def template_in(revision: ControllerRevision) -> PodTemplateSpec:
    members = patch_in(revision)["spec"]["template"]
    members.pop("$patch", None)
    return PodTemplateSpec.from_json(json.dumps(members))


def serialised(patch: dict[str, Any]) -> bytes:
    """The bytes that Go's JSON encoder gives."""
    text = json.dumps(patch, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate(_GO_ESCAPES).encode()


def hash_of(data: bytes, collisions: int) -> str:
    """32-bit FNV-1. It only ever names a new revision; none is recognised by it."""
    value = 0x811C9DC5
    for byte in data + str(collisions).encode():
        value = (value * 0x01000193 & 0xFFFFFFFF) ^ byte
    return name_suffix(value)


def name_suffix(value: int) -> str:
    """A hash in characters that spell no word."""
    return str(value).translate(_NO_VOWELS)
