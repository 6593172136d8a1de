"""The base class of every typed value."""

import difflib
import inspect
from collections.abc import Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NoReturn,
    Self,
    cast,
    dataclass_transform,
    get_origin,
)

import msgspec
from msgspec import Raw

from pyinformer.api.codec import (
    MALFORMED,
    DecodeError,
    JsonBacked,
    canonical,
    encode,
    set_raw,
    to_wire,
    with_wire_times,
)
from pyinformer.api.fields import LARGE_BYTES, REQUIRED, Field, field
from pyinformer.api.schema import Rule
from pyinformer.api.splitting import check_depth, split_object

# On a Secret, this annotation repeats the data.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_KEPT_MEMBERS = 100
_SCALARS = frozenset([str, int, float, bool, type(None)])


def _is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return annotation.removeprefix("typing.").startswith("ClassVar")
    return annotation is ClassVar or get_origin(annotation) is ClassVar


def _letters(name: str) -> str:
    """What all spellings of a name have in common, such as `podIPs`, `pod_ips` and `pod_i_ps`."""
    return name.replace("_", "").lower()


def _merge(target: Raw | None, patch: Any) -> Raw:
    """Applies a JSON merge patch. Members that the patch does not name are copied undecoded."""
    if not isinstance(patch, dict):
        return Raw(encode(patch))
    members = split_object(target) if target and memoryview(target)[0] == ord("{") else {}
    for name, value in patch.items():
        if value is None:
            members.pop(name, None)
        else:
            members[name] = _merge(members.get(name), value)
    return Raw(encode(members))


class _ModelState(JsonBacked):
    """`Model`'s class variables, kept here so that type checkers do not take them for fields."""

    _fields: ClassVar[dict[str, Field]] = {}
    _attributes: ClassVar[dict[str, str]] = {}
    """The fields' names, by their names on the wire."""
    _wire_names: ClassVar[dict[str, str]] = {}
    """The fields' names on the wire, by the letters of those names."""
    _required: ClassVar[Sequence[str]] = ()
    _own_rules: ClassVar[Sequence[Rule]] = ()

    @property
    def _members(self) -> dict[str, Raw]:
        """The JSON's members, still undecoded. The caller must not change the result."""
        if len(self._raw) > LARGE_BYTES and (kept := vars(self).get("_kept_members")):
            return cast(dict[str, Raw], kept)
        try:
            members = split_object(self._raw)
        except MALFORMED as error:
            raise DecodeError(f"{type(self).__name__} is malformed: {error}") from None
        if len(self._raw) > LARGE_BYTES:
            self._keep(members)
        return members

    def _keep(self, members: dict[str, Raw]) -> None:
        if len(members) <= _MAX_KEPT_MEMBERS:
            vars(self)["_kept_members"] = members


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Model(_ModelState):
    """A typed, immutable view of a JSON object. Subclasses declare fields by annotation.

    - **Lossless.** The JSON is kept, so members that the class does not know survive any copy.
    - **Decoded late.** A field is decoded when it is first read. One of the wrong shape raises
      `DecodeError` then, and its neighbours stay readable.
    - **Unset is not zero.** Only the keywords given are written; `None` leaves a field unset.
      Defaults apply on read.
    - Two models are equal when their class and their JSON values are.

    The class option `rules` goes into the schema of a CRD, for subclasses too.
    """

    def __init_subclass__(cls, *, rules: Sequence[Rule] = ()) -> None:
        super().__init_subclass__()
        if rules:
            cls._own_rules = rules
        cls._fields = {}
        for base in reversed(cls.__bases__):
            cls._fields |= getattr(base, "_fields", {})
        annotated = [
            attribute
            for attribute, annotation in inspect.get_annotations(cls).items()
            if not attribute.startswith("_") and not _is_class_variable(annotation)
        ]
        new_defaults = [attribute for attribute in vars(cls) if attribute in cls._fields]
        for attribute in dict.fromkeys(annotated + new_defaults):
            cls._declare(attribute, vars(cls).get(attribute, REQUIRED))
        cls._attributes = {each.wire: name for name, each in cls._fields.items()}
        cls._wire_names = {_letters(wire): wire for wire in cls._attributes}
        cls._required = [name for name, each in cls._fields.items() if each.default is REQUIRED]

    @classmethod
    def _declare(cls, attribute: str, declared: Any) -> None:
        if attribute not in cls._fields and any(hasattr(b, attribute) for b in cls.__bases__):
            raise TypeError(
                f"{cls.__name__}.{attribute} would hide an inherited attribute; "
                f"call it {attribute}_, which has the same name on the wire"
            )
        if isinstance(declared, Field):
            descriptor = declared
        else:
            before = cls._fields.get(attribute, Field())
            descriptor = Field(declared, before.wire, before.secret)
        descriptor.bind(cls, attribute)
        cls._fields[attribute] = descriptor
        setattr(cls, attribute, descriptor)

    def __init__(self, /, **values: Any) -> None:
        members = self._overlay({}, values)
        for attribute in self._required:
            if attribute not in values:
                raise TypeError(f"{type(self).__name__} needs the field {attribute!r}")
        self._set_members(members)

    @classmethod
    def _field(cls, attribute: str) -> Field:
        if attribute in cls._fields:
            return cls._fields[attribute]
        close = difflib.get_close_matches(attribute, cls._fields, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise TypeError(f"{cls.__name__} has no field {attribute!r}{hint}")

    @classmethod
    def _member(cls, key: Any) -> tuple[Any, Field | None]:
        """The wire name and the field that a key of plain data means. An unknown key stays."""
        if key not in cls._attributes:
            if key in cls._fields:
                key = cls._fields[key].wire
            elif isinstance(key, str) and "_" in key:
                key = cls._wire_names.get(_letters(key), key)
        return key, cls._fields.get(cls._attributes.get(key, ""))

    @classmethod
    def _to_wire(cls, data: Any) -> Any:
        if isinstance(data, JsonBacked) or not isinstance(data, (dict, Mapping)):
            return with_wire_times(data)
        members, attributes, fields = {}, cls._attributes, cls._fields
        for key, value in data.items():
            name, known = (key, fields[attributes[key]]) if key in attributes else cls._member(key)
            if name in members:
                raise DecodeError(f"{cls.__name__}.{name} is given twice, in different spellings")
            if type(value) in _SCALARS:
                members[name] = value
            elif known is None:
                members[name] = with_wire_times(value, name)
            else:
                members[name] = to_wire(known.codec, value, name)
        return members

    @classmethod
    def _overlay(cls, members: dict[str, Raw], values: Mapping[str, Any]) -> dict[str, Raw]:
        for attribute, value in values.items():
            descriptor = cls._fields.get(attribute) or cls._field(attribute)
            if value is None:
                members.pop(descriptor.wire, None)
            else:
                members[descriptor.wire] = descriptor.write(value)
        return members

    def _set_members(self, members: dict[str, Raw]) -> None:
        set_raw(self, raw := Raw(encode(members)))
        if len(raw) > LARGE_BYTES:
            self._keep(members)

    @classmethod
    def _from_members(cls, members: dict[str, Raw]) -> Self:
        model = object.__new__(cls)
        model._set_members(members)
        return model

    @classmethod
    def from_json(cls, data: bytes | str) -> Self:
        """Reads the wire form. Raises `DecodeError` unless it is a JSON object."""
        try:
            encoded = data.encode() if isinstance(data, str) else bytes(data)
            members = split_object(encoded)
            check_depth(encoded)
        except MALFORMED as error:
            raise DecodeError(f"not the JSON of a {cls.__name__}: {error}") from None
        return cls._from_members(members)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read the wire form, with its camelCase names, as a YAML manifest has it.

        A field may also have its Python name. The keys of maps and unknown members stay as given.
        """
        return cls.from_json(encode(cls._to_wire(data)))

    def to_json(self) -> bytes:
        """The wire form, with the members that the class does not know."""
        return bytes(self._to_raw())

    def to_dict(self) -> dict[str, Any]:
        """The wire form, as a new dict that the caller may change."""
        try:
            return msgspec.json.decode(self._to_raw(), type=dict[str, Any])
        except MALFORMED as error:
            raise DecodeError(f"this {type(self).__name__} cannot be a dict: {error}") from None

    def replace(self, /, **changes: Any) -> Self:
        """A copy with these fields changed. `None` unsets a field."""
        copy = self._from_members(self._overlay(dict(self._members), changes))
        decoded = self.__dict__
        for attribute in decoded.keys() & self._fields.keys():
            if attribute not in changes:
                copy.__dict__[attribute] = decoded[attribute]
        return copy

    def merge(self, patch: Mapping[str, Any]) -> Self:
        """A copy with a JSON merge patch applied, for a change deep inside. Names are as in
        `from_dict`, `None` removes a member, and a list is replaced whole."""
        plain = msgspec.json.decode(encode(self._to_wire(patch)))
        return self._from_members(split_object(_merge(self._to_raw(), plain)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._to_raw(), other._to_raw()
        return mine == theirs or canonical(mine) == canonical(theirs)

    def __hash__(self) -> int:
        return hash(canonical(self._to_raw()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def __repr__(self) -> str:
        try:
            present = self._members
            shown = [self._show(f) for f in self._fields.values() if f.wire in present]
        except DecodeError:
            shown = ["<malformed>"]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _show(self, descriptor: Field) -> str:
        if descriptor.secret:
            return f"{descriptor.attribute}=<redacted>"
        value = getattr(self, descriptor.attribute)
        if isinstance(value, dict) and _LAST_APPLIED in value:
            value = {**value, _LAST_APPLIED: "<redacted>"}
        return f"{descriptor.attribute}={value!r}"

    if not TYPE_CHECKING:  # With a __setattr__, type checkers allow any assignment.

        def __setattr__(self, attribute: str, value: object = None) -> NoReturn:
            raise AttributeError(
                f"{type(self).__name__} is immutable; use .replace({attribute}=...) for a copy"
            )

        __delattr__ = __setattr__
