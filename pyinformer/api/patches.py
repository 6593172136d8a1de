"""Putting a patch of any type into wire form."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from pyinformer.api.codec import Codec, codec_for, to_wire, with_wire_times
from pyinformer.api.model import Model

_UNTYPED = codec_for(Any)
_codec_of_kind: Callable[[Any], Codec] = lru_cache(maxsize=256)(codec_for)


def wire_patch(kind: type[Model], patch: Any) -> Any:
    """Gives the fields of `kind` their wire names, in a merge patch or in a JSON patch's steps."""
    if isinstance(patch, list | tuple):
        return [_step(kind, step) if isinstance(step, Mapping) else step for step in patch]
    # What is no class of objects is left for the client to refuse.
    return kind._to_wire(patch) if hasattr(kind, "_to_wire") else patch


def _step(kind: type[Model], given: Mapping[str, Any]) -> dict[str, Any]:
    step: dict[str, Any] = with_wire_times(dict(given))
    if isinstance(step.get("from"), str):
        step["from"], _ = _follow(kind, step["from"])
    if isinstance(step.get("path"), str):
        step["path"], codec = _follow(kind, step["path"])
        if "value" in step:
            step["value"] = to_wire(codec, given["value"], step["path"].rpartition("/")[2])
    return step


def _follow(kind: type[Model], pointer: str) -> tuple[str, Codec]:
    """A JSON pointer with wire names, and the codec of what it points to."""
    codec, parts = _codec_of_kind(kind), pointer.split("/")
    for position, part in enumerate(parts[1:], 1):
        if codec.model is None or not issubclass(codec.model, Model):
            codec = codec.element or _UNTYPED
            continue
        name, field = codec.model._member(part.replace("~1", "/").replace("~0", "~"))
        parts[position] = name.replace("~", "~0").replace("/", "~1")
        codec = _UNTYPED if field is None else field.codec
    return "/".join(parts), codec
