"""How a field's annotation maps to JSON, in both directions."""

import enum
import math
import re
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, Literal, NewType, Self, Union, get_args, get_origin

import msgspec
from msgspec import Raw

from pyinformer.api.frozen import FrozenMap, freeze
from pyinformer.api.quantity import Quantity
from pyinformer.api.splitting import decode_top_level

_MICROSECONDS = "microseconds"
_MICRO_TIME_MEMBERS = ("acquireTime", "renewTime", "eventTime", "lastObservedTime")
MicroTime = Annotated[datetime, _MICROSECONDS]
"""A time that is sent with six fractional digits; a plain `datetime` is sent in whole seconds."""

_BEFORE_YEAR_1 = re.compile(r"(?:0000|-\d+)-\d\d-\d\d[Tt]")
_AFTER_YEAR_9999 = re.compile(r"\d{5,}-\d\d-\d\d[Tt]|9999-12-31[Tt]23:59:59\.999999")

_MAX_SHARED_BYTES = 512

NULL = Raw(b"null")
EMPTY_OBJECT = Raw(b"{}")
# Decoding raises these for a value of the wrong shape. ValueError is from `Quantity`.
MALFORMED = (msgspec.DecodeError, ValueError, RecursionError)


class DecodeError(ValueError):
    """JSON does not have the shape that its type declares."""


class JsonBacked:
    """A value that holds its own JSON. This is all that the codec knows of `Model`."""

    __slots__ = ("__dict__", "__weakref__", "_raw")
    _raw: Raw
    _is_split: ClassVar[bool] = False
    """A split value holds each member's JSON separately in `_members`, and has no `_raw`."""

    @classmethod
    def _from_raw(cls, raw: Raw) -> Self:
        value = object.__new__(cls)
        set_raw(value, raw)
        return value

    def _to_raw(self) -> Raw:
        return self._raw

    @classmethod
    def _to_wire(cls, data: Any) -> Any:
        """Makes plain data that stands for a value of this class ready for `encode`."""
        raise NotImplementedError


# This bypasses a model's `__setattr__`.
set_raw: Callable[[JsonBacked, Raw], None] = vars(JsonBacked)["_raw"].__set__


def _encode_other(value: object) -> object:
    if isinstance(value, JsonBacked):
        return value._to_raw()
    if isinstance(value, Quantity):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
_decode_items = partial(decode_top_level, msgspec.json.Decoder(list[Raw] | None).decode)
_decode_entries = partial(decode_top_level, msgspec.json.Decoder(dict[str, Raw] | None).decode)
_decode_time = msgspec.json.Decoder(Annotated[datetime, msgspec.Meta(tz=True)] | None).decode
_decode_texts = msgspec.json.Decoder(dict[str, str]).decode
_decode_amount = msgspec.json.Decoder(str | int | float | None).decode


def _whole_if_possible(text: str) -> int | float:
    number = float(text)
    if math.isinf(number):
        raise ValueError("the number is out of range")
    return int(number) if number.is_integer() else number


_decode_by_value = msgspec.json.Decoder(float_hook=_whole_if_possible).decode


def canonical(raw: Raw) -> bytes:
    """Bytes that are the same for any two spellings of one JSON value.

    A value that Python cannot hold, such as one nested too deeply, equals only its own spelling.
    """
    try:
        return msgspec.json.encode(_decode_by_value(raw), order="sorted")
    except MALFORMED:
        return bytes(raw)


@dataclass(frozen=True, slots=True)
class Codec:
    """Converts the values of one annotation to and from JSON.

    `read` decodes a value, and returns None for JSON null. `zero` is what null or an absent member
    reads as. `prepare` checks a value and makes it ready for `encode`, if that takes anything.
    """

    read: Callable[[Raw], Any]
    zero: Any
    prepare: Callable[[Any], Any] | None = None
    scalar: Any = None
    """This is the value's type if msgspec can decode it directly, and otherwise None."""
    view: type[JsonBacked] | None = None
    """This is the value's class if an instance only wraps its JSON, so reading decodes nothing."""
    model: type[JsonBacked] | None = None
    """This is the value's class, if it is a model."""
    element: "Codec | None" = None
    """This is the codec of a list's items, or of a map's values."""

    def read_or_zero(self, raw: Raw) -> Any:
        value = self.read(raw)
        return self.zero if value is None else value


def _format_time(timespec: str, value: datetime | str) -> str:
    if isinstance(value, str):
        return value
    if value.tzinfo is None:
        raise TypeError("a time needs a time zone; use datetime.now(UTC)")
    return value.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def _read_time(raw: Raw) -> datetime | None:
    try:
        return _decode_time(raw)
    except msgspec.ValidationError:
        text = msgspec.json.decode(raw, type=str)
    # Go allows years that Python does not, and such a time reads as the nearest valid one.
    if _BEFORE_YEAR_1.match(text):
        return datetime.min.replace(tzinfo=UTC)
    if _AFTER_YEAR_9999.match(text):
        return datetime.max.replace(tzinfo=UTC)
    time = msgspec.json.decode(raw, type=datetime)
    return time.replace(tzinfo=UTC)


def with_wire_times(data: Any, member: str = "") -> Any:
    """Returns untyped data with each `datetime` formatted as its member's name requires.

    A time without a zone is taken as UTC, as in YAML.
    """
    if isinstance(data, datetime):
        timespec = _MICROSECONDS if member in _MICRO_TIME_MEMBERS else "seconds"
        return _format_time(timespec, data if data.tzinfo else data.replace(tzinfo=UTC))
    if isinstance(data, dict):
        return {name: with_wire_times(value, name) for name, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [with_wire_times(item) for item in data]
    return data


def to_wire(codec: Codec, data: Any, member: str = "") -> Any:
    """Like `with_wire_times`, and a field of a model also gets its wire name.

    Unlike `prepare` this checks no shape, since a patch holds nulls and directives.
    """
    if codec.model is not None:
        return codec.model._to_wire(data)
    if (element := codec.element) is not None and element.scalar is None:
        if isinstance(data, (list, tuple)):
            return [to_wire(element, item) for item in data]
        if isinstance(data, (dict, Mapping)):
            return {key: to_wire(element, value, key) for key, value in data.items()}
    return with_wire_times(data, member)


def _require_bytes(value: object) -> object:
    # Text would be sent as it is, and the server would take it for base64.
    if isinstance(value, str):
        raise TypeError("expected bytes, not str; use text.encode()")
    return value


def _read_quantity(raw: Raw) -> Quantity | None:
    amount = _decode_amount(raw)
    return None if amount is None else Quantity(amount)


def _scalar(annotation: Any) -> Callable[[Raw], Any]:
    return msgspec.json.Decoder(annotation | None).decode


def _model(model: type[JsonBacked]) -> Codec:
    from_raw = model._from_raw
    try:
        zero = from_raw(EMPTY_OBJECT)
    except DecodeError:
        zero = None  # An `Unstructured` takes its kind from its JSON, so there is no empty one.
    view = None if model._is_split else model
    return Codec(
        lambda raw: None if raw == NULL else from_raw(raw),
        zero,
        model._to_wire,
        view=view,
        model=model,
    )


def _sequence(item: Codec) -> Codec:
    view, prepare_item = item.view, item.prepare

    def read(raw: Raw) -> tuple[Any, ...] | None:
        items = _decode_items(raw)
        if items is None:
            return None
        return tuple(
            map(view._from_raw if view and NULL not in items else item.read_or_zero, items)
        )

    def prepare(values: Iterable[Any]) -> list[Any]:
        if type(values) is not list and isinstance(values, str | Mapping | JsonBacked):
            raise TypeError(f"expected a list, not one {type(values).__name__}")
        if prepare_item is None:
            return list(values)
        return [value._raw if type(value) is view else prepare_item(value) for value in values]

    return Codec(read, (), prepare, element=item)


@lru_cache(maxsize=1024)
def _shared_texts(raw: bytes) -> FrozenMap[str]:
    """A workload's pods, and their successive versions, mostly have the same labels."""
    return FrozenMap(_decode_texts(raw))


def _mapping(entry: Codec) -> Codec:
    def read(raw: Raw) -> FrozenMap[Any] | None:
        if entry.scalar is str:
            try:
                if len(raw) <= _MAX_SHARED_BYTES:
                    return _shared_texts(bytes(raw))
                return FrozenMap(_decode_texts(raw))
            except msgspec.ValidationError:
                pass  # The slower path below handles a null, or names the fault.
        entries = _decode_entries(raw)
        if entries is None:
            return None
        return FrozenMap({key: entry.read_or_zero(value) for key, value in entries.items()})

    def prepare(values: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(values, (dict, Mapping)):  # The first check is far quicker.
            raise TypeError(f"expected a dict, not {type(values).__name__}")
        if entry.prepare is None:
            return dict(values)
        return {key: entry.prepare(value) for key, value in values.items()}

    return Codec(read, FrozenMap(), prepare, element=entry)


def _enumeration(choices: type[enum.Enum]) -> Codec:
    known = {choice.value: choice for choice in choices}
    plain = codec_for(type(next(iter(known))))

    def read(raw: Raw) -> Any:
        value = plain.read(raw)
        return known.get(value, value)

    return Codec(read, plain.zero)


def _plain_types(annotation: Any) -> list[Any]:
    """Replaces a `Literal` with the types of its values, since a server may send other values."""
    if get_origin(annotation) is Literal:
        return [type(value) for value in get_args(annotation)]
    return [annotation]


def _union(options: tuple[Any, ...]) -> Codec:
    present = [option for option in options if option is not type(None)]
    if len(present) == 1:
        inner = codec_for(present[0])
        if (prepare := inner.prepare) is None:
            return replace(inner, zero=None)
        return replace(inner, zero=None, prepare=lambda v: None if v is None else prepare(v))
    present = [plain for option in present for plain in _plain_types(option)]
    if not set(present) <= {int, str, float, bool}:
        raise TypeError("only int, str, float and bool can be mixed in a union")
    read = msgspec.json.Decoder(Union[*present, None]).decode
    return Codec(read, None if len(present) < len(options) else 0)


_FIXED: dict[Any, Codec] = {
    **{plain: Codec(_scalar(plain), plain(), scalar=plain) for plain in (str, int, float, bool)},
    Any: Codec(lambda raw: freeze(msgspec.json.decode(raw)), None),
    bytes: Codec(_scalar(bytes), b"", _require_bytes),
    Quantity: Codec(_read_quantity, Quantity()),
    datetime: Codec(_read_time, None, partial(_format_time, "seconds")),
    MicroTime: Codec(_read_time, None, partial(_format_time, _MICROSECONDS)),
}


def codec_for(annotation: Any) -> Codec:
    """Raises TypeError for an annotation that JSON cannot hold."""
    for fixed, codec in _FIXED.items():  # An annotation need not be hashable.
        if annotation == fixed:
            return codec
    if isinstance(annotation, NewType):
        return codec_for(annotation.__supertype__)
    origin, args = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        # Annotating a `MicroTime` flattens it into one `Annotated`.
        return codec_for(MicroTime if _MICROSECONDS in args[1:] else args[0])
    if origin is Literal:
        return codec_for(Union[*_plain_types(annotation)])
    if origin in (Union, types.UnionType):
        return _union(args)
    if origin in (Sequence, list, tuple):
        return _sequence(codec_for(args[0] if args else Any))
    if origin in (Mapping, dict):
        return _mapping(codec_for(args[1] if args else Any))
    if isinstance(origin, type) and issubclass(origin, JsonBacked):
        return _model(origin)
    if isinstance(origin, type) and issubclass(origin, enum.Enum):
        return _enumeration(origin)
    raise TypeError(f"{annotation!r} is not a type that JSON can hold")
