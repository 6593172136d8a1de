"""What a class can say about its CRD beyond the types of its fields.

Only the API server enforces any of it. Paths, keys and rules use names as they are on the wire.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal


# A Schema is hashed by identity, since `Annotated[...] | None` needs a hash and `keys` may be an
# unhashable list.
@dataclass(frozen=True, kw_only=True, eq=False)
class Schema:
    """Describes and limits a value: `replicas: Annotated[int, Schema(minimum=0)] = 1`."""

    description: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    exclusive_minimum: float | None = None
    exclusive_maximum: float | None = None
    min_length: int | None = None
    """This and `max_length` apply to a string, a list or a map."""
    max_length: int | None = None
    pattern: str | None = None
    """In RE2 syntax. It matches anywhere in the string unless it is anchored."""
    format: str | None = None
    """The server checks the value against this format, such as `hostname`, `cidr` or `duration`.

    An empty one removes the format that the type has, such as the `int64` of an `int`.
    """
    unique: bool = False
    """The items of a list of scalars must be unique, and server-side apply merges it as a set."""
    keys: Sequence[str] = ()
    """These fields tell the items of a list apart, and server-side apply merges by them."""
    atomic: bool = False
    """Server-side apply replaces the value whole."""
    keep_unknown: bool = False
    """The server keeps the members of a `Model` that its class does not declare."""
    required: bool | None = None
    """Whether the server demands the field, if its annotation and its default say otherwise."""
    patch: Mapping[str, Any] | None = None
    """A JSON merge patch of the value's OpenAPI schema, for what no other option can say."""


@dataclass(frozen=True)
class Rule:
    """A CEL expression that must hold: in `Annotated` for a field, in `rules=` for a class."""

    expression: str
    message: str | None = None
    _: KW_ONLY
    message_expression: str | None = None
    field_path: str | None = None
    """A failure is reported at this field, relative to the value, such as `.replicas`."""


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`. A `wide` one shows only with `-o wide`."""

    name: str
    path: str
    _: KW_ONLY
    type: Literal["string", "integer", "number", "boolean", "date"] | None = None
    """The default is the type of the field at `path`."""
    wide: bool = False
    description: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScalePaths:
    """The fields behind the scale subresource. An autoscaler needs `selector`, a string."""

    spec: str = ".spec.replicas"
    status: str = ".status.replicas"
    selector: str | None = None
