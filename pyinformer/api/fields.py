"""The descriptor behind each attribute of a `Model`."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, cast, get_type_hints

import msgspec
from msgspec import Raw

from pyinformer.api.codec import (
    MALFORMED,
    NULL,
    Codec,
    DecodeError,
    JsonBacked,
    codec_for,
    encode,
    set_raw,
)
from pyinformer.api.frozen import FrozenMap, SecretMap

REQUIRED: Any = object()
EMPTY: Any = object()
"""As a default: the field may be left out, and then reads as an empty list, map or object."""
LARGE_BYTES = 32_000
"""A larger model is split once and keeps its members, in place of a scan for each field."""

_new = object.__new__
NEEDS_ESCAPES = re.compile(r'["\\\x00-\x1f]')
"""A msgspec Struct cannot have a field whose wire name contains one of these characters."""


def camel_case(attribute: str) -> str:
    first, *rest = attribute.rstrip("_").split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def snake_case(wire: str) -> str:
    words = re.sub(r"([A-Z]{2,})s\b", lambda m: m[1].capitalize() + "s", wire)  # podIPs
    words = re.sub(r"IPv(?=[46])|OAuth", lambda m: m[0].capitalize(), words)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", words).lower()


@lru_cache(maxsize=256)
def _annotations(model: type) -> dict[str, Any]:
    nested = {name: cls for name, cls in vars(model).items() if isinstance(cls, type)}
    return get_type_hints(model, localns={model.__name__: model, **nested}, include_extras=True)


class Field:
    """Decodes one member on first use, and leaves the value in the instance's `__dict__`.

    It defines no `__set__`, so later reads find the value there and never come back here.
    """

    def __init__(self, default: Any = REQUIRED, wire: str = "", secret: bool = False) -> None:
        self.default = default
        self.wire = wire
        self.secret = secret
        self._ready = False

    def bind(self, owner: type[JsonBacked], attribute: str) -> None:
        self.owner = owner
        self.attribute = attribute
        self.wire = self.wire or camel_case(attribute)
        self._reads_members = owner._is_split or bool(NEEDS_ESCAPES.search(self.wire))

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.attribute}"

    @cached_property
    def annotation(self) -> Any:
        # The annotation is resolved on first use, so it may name a class defined later.
        try:
            return _annotations(cast(Any, self.owner))[self.attribute]
        except NameError as error:
            raise TypeError(f"{self}: {error}; define it at the top level of the module") from None
        except TypeError as error:
            raise TypeError(f"{self}: {error}") from None

    @cached_property
    def codec(self) -> Codec:
        annotation = self.annotation
        try:
            return codec_for(annotation)
        except TypeError as error:
            raise TypeError(f"{self}: {error}") from None

    @cached_property
    def absent(self) -> Any:
        """What the field reads as when the JSON lacks it or holds null."""
        if self.default is REQUIRED or self.default is EMPTY:
            return self.codec.zero
        return None if self.default is None else self.codec.read(self.write(self.default))

    def write(self, value: Any) -> Raw:
        codec = self.codec
        if type(value) is codec.view:
            raw: Raw = value._raw
            return raw
        try:
            return Raw(encode(value if codec.prepare is None else codec.prepare(value)))
        except TypeError as error:
            raise TypeError(f"{self}: {error}") from None

    def _prepare_reading(self) -> None:
        codec = self.codec
        self._is_scalar = codec.scalar is not None and not self._reads_members
        self._view = codec.view
        if not self._reads_members:
            # Picking one member out of the JSON is quicker than splitting it, and keeps nothing.
            member = ("value", codec.scalar | None if self._is_scalar else Raw, None)
            holder = msgspec.defstruct("Member", [member], rename={"value": self.wire}, gc=False)
            self._pick: Callable[[Raw], Any] = msgspec.json.Decoder(holder).decode
        self._ready = True

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if not self._ready:
            self._prepare_reading()
        try:
            if self._reads_members:
                value = model._members.get(self.wire)
            elif len(raw := model._raw) <= LARGE_BYTES:
                value = self._pick(raw).value
            else:
                return self._read_from_members(model)
        except MALFORMED:
            return self._read_from_members(model)
        if self._view is not None and value is not None and value != NULL:
            raw, value = value, _new(self._view)
            set_raw(value, raw)
        elif value is not None and not self._is_scalar:
            value = self._decode(value)
        if value is None:
            value = self.absent
        model.__dict__[self.attribute] = value
        return value

    def _read_from_members(self, model: Any) -> Any:
        value = self._decode(model._members.get(self.wire))
        value = model.__dict__[self.attribute] = self.absent if value is None else value
        return value

    def _decode(self, raw: Raw | None) -> Any:
        try:
            value = None if raw is None else self.codec.read(raw)
        except MALFORMED as error:
            raise DecodeError(f"{self} is malformed: {error}") from None
        return SecretMap(value) if self.secret and isinstance(value, FrozenMap) else value


def field(*, default: Any = REQUIRED, name: str = "", secret: bool = False) -> Any:
    """Declares a field's options.

    `name` is its name on the wire, if that is not its camelCase. `secret` hides it from reprs.
    """
    return Field(default, name, secret)
