"""Converting objects between the versions of a kind, and answering ConversionReviews."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from pyinformer._async.pacing import Pacer
from pyinformer.api import CustomResource, Resource
from pyinformer.api.codec import MALFORMED
from pyinformer.api.internal import fields_of, raw_members, viewed_as, with_members
from pyinformer.api.kinds import same_kind
from pyinformer.api.splitting import decode_top_level

log = logging.getLogger("pyinformer.webhook.convert")

T = TypeVar("T", bound=Resource)
Kind = type[CustomResource[Any, Any]]
Conversions = Mapping[tuple[Kind, Kind], Callable[[Any], Any]]
"""The function for each pair of a source class and a target class."""

PATH = "/convert"
_MAX_REVIEW_BYTES = 64 * 1024 * 1024
"""One review may hold a whole page of a list."""


class Converter:
    """Converts between any two versions of a kind, by way of its storage version.

    `storage_versions` maps each version's class to the storage version's. Where there is no
    conversion function, the fields are copied unchanged.
    """

    def __init__(self, functions: Conversions, storage_versions: Mapping[Kind, Kind]) -> None:
        self._functions = functions
        self._storage_versions = storage_versions

    def versions_of(self, kind: type[Resource]) -> list[Kind]:
        wanted = kind.resource_type
        return [each for each in self._storage_versions if same_kind(each.resource_type, wanted)]

    def class_for(self, api_version: str, kind: str) -> Kind:
        for each in self._storage_versions:
            if (each.resource_type.api_version, each.resource_type.kind) == (api_version, kind):
                return each
        raise LookupError(f"the manager has no class for {api_version} {kind}")

    def path(self, source: Kind, target: Kind) -> list[Kind]:
        """The classes that an object passes through, ending with `target`."""
        stops = dict.fromkeys([self._storage_versions[source], target])
        return [] if source is target else [each for each in stops if each is not source]

    def step(self, obj: CustomResource[Any, Any], target: Kind) -> CustomResource[Any, Any]:
        """Converts to or from the storage version."""
        if (function := self._functions.get((type(obj), target))) is None:
            return viewed_as(target, obj)
        result = function(obj)
        if not isinstance(result, target):
            found = type(result).__name__
            raise TypeError(f"{function.__name__} must return a {target.__name__}, not a {found}")
        return _with_omitted_sections(result, obj)


def _with_omitted_sections(result: T, original: Resource) -> T:
    """Copies the metadata, and each omitted section that has the same type in both versions."""
    mine, theirs = fields_of(type(result)), fields_of(type(original))
    shared = [
        field.wire
        for name, field in mine.items()
        if name in theirs and field.annotation == theirs[name].annotation
    ]
    before = raw_members(original)
    members = {name: before[name] for name in shared if name in before} | {**raw_members(result)}
    # The server lets a conversion change these two parts of the metadata, and no other.
    given = raw_members(result.metadata)
    changed = {name: given[name] for name in ("labels", "annotations") if name in given}
    metadata = with_members(original.metadata, changed)
    return with_members(result, members).replace(metadata=metadata)


class _Request(msgspec.Struct):
    uid: str
    objects: list[msgspec.Raw]
    desired: str = msgspec.field(name="desiredAPIVersion")


class _Review(msgspec.Struct):
    request: _Request


class _Header(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str


_decode_header = msgspec.json.Decoder(_Header).decode


async def answer(converter: Converter, http: web.Request) -> web.Response:
    body = await http.clone(client_max_size=_MAX_REVIEW_BYTES).read()
    try:
        request = msgspec.json.decode(body, type=_Review).request
    except MALFORMED as error:
        raise web.HTTPBadRequest(text=f"this is not a ConversionReview: {error}") from None
    response = await _convert_all(converter, request.objects, request.desired)
    review = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "ConversionReview",
        "response": {"uid": request.uid, **response},
    }
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")


async def _convert_all(
    converter: Converter, objects: Iterable[msgspec.Raw], desired: str
) -> dict[str, Any]:
    converted = []
    async for raw in Pacer().each(objects):
        what = "an object"
        try:
            header = decode_top_level(_decode_header, raw)
            obj = converter.class_for(header.api_version, header.kind).from_json(bytes(raw))
            what = f"the {header.kind} {obj.key}"
            for target in converter.path(type(obj), converter.class_for(desired, header.kind)):
                obj = converter.step(obj, target)
            converted.append(msgspec.Raw(obj.to_json()))
        except Exception as error:
            # The requester sees the message, so it leaves out the error, which may hold a secret.
            log.exception("cannot convert %s to %s: %s", what, desired, error)
            message = f"cannot convert {what} to {desired}; see the operator's log"
            return {"result": {"status": "Failure", "message": message}}
    return {"result": {"status": "Success"}, "convertedObjects": converted}
