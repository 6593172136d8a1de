"""The descriptor behind each attribute of a `Model`."""

from functools import cached_property
from typing import Any, get_type_hints

from msgspec import Raw

from pyinformer.api.codec import MALFORMED, Codec, DecodeError, codec_for, encode
from pyinformer.api.frozen import FrozenMap, SecretMap

REQUIRED: Any = object()
EMPTY: Any = object()
"""As a default: the field may be left out, and then reads as an empty list, map or object."""


def camel_case(attribute: str) -> str:
    first, *rest = attribute.rstrip("_").split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


class Field:
    """Decodes one member on first use, and leaves the value in the instance's `__dict__`.

    It defines no `__set__`, so later reads find the value there and never come back here.
    """

    def __init__(self, default: Any = REQUIRED, wire: str = "", secret: bool = False) -> None:
        self.default = default
        self.wire = wire
        self.secret = secret

    def bind(self, owner: type, attribute: str) -> None:
        self.owner = owner
        self.attribute = attribute
        self.wire = self.wire or camel_case(attribute)

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.attribute}"

    @cached_property
    def codec(self) -> Codec:
        # Resolved late, so that annotations may name classes defined further down.
        names = {self.owner.__name__: self.owner}
        hints = get_type_hints(self.owner, localns=names, include_extras=True)
        try:
            return codec_for(hints[self.attribute])
        except TypeError as error:
            raise TypeError(f"{self}: {error}") from None

    @cached_property
    def absent(self) -> Any:
        """What the field reads as when the JSON lacks it or holds null."""
        if self.default is REQUIRED or self.default is EMPTY:
            return self.codec.zero
        return None if self.default is None else self.codec.read(self.write(self.default))

    def write(self, value: Any) -> Raw:
        prepare = self.codec.prepare
        try:
            return Raw(encode(prepare(value)))
        except TypeError as error:
            raise TypeError(f"{self}: {error}") from None

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        raw = model._members.get(self.wire)
        try:
            value = None if raw is None else self.codec.read(raw)
        except MALFORMED as error:
            raise DecodeError(f"{self} is malformed: {error}") from None
        if value is None:
            value = self.absent
        elif self.secret and isinstance(value, FrozenMap):
            value = SecretMap(value)
        model.__dict__[self.attribute] = value
        return value


def field(*, default: Any = REQUIRED, name: str = "", secret: bool = False) -> Any:
    """Declare a field with a wire `name` other than its camelCase, or one that reprs hide."""
    return Field(default, name, secret)
