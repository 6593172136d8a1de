"""Answering ConversionReviews."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import web

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.pacing import Pacer
from pyinformer.api.codec import MALFORMED
from pyinformer.api.splitting import decode_top_level, split_array
from pyinformer.runtime.conversion.carrying import WouldLoseData
from pyinformer.runtime.conversion.converter import Converter
from pyinformer.runtime.conversion.direction import Object

__all__ = ["PATH", "Converter", "answer"]

log = logging.getLogger("pyinformer.webhook.convert")

PATH = "/convert"
_MAX_REVIEW_BYTES = 64 * 1024 * 1024
"""One review may hold a whole page of a list."""
_LARGE_BYTES = 8000
"""A larger object is converted in a thread, since the largest take seconds."""
_MAX_THREADS = 2

_threads = WeakKeyDictionary[Converter, asyncio.Semaphore]()


class _Request(msgspec.Struct):
    uid: str
    objects: msgspec.Raw
    desired: str = msgspec.field(name="desiredAPIVersion")


class _Review(msgspec.Struct):
    request: msgspec.Raw


class _Header(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str


_decode_review = msgspec.json.Decoder(_Review).decode
_decode_request = msgspec.json.Decoder(_Request).decode
_decode_header = msgspec.json.Decoder(_Header).decode


async def answer(converter: Converter, http: web.Request) -> web.Response:
    body = await http.clone(client_max_size=_MAX_REVIEW_BYTES).read()
    try:
        # One level at a time, so that no object's nesting can fail the others.
        request = decode_top_level(_decode_request, decode_top_level(_decode_review, body).request)
        objects = split_array(request.objects)
    except MALFORMED as error:
        raise web.HTTPBadRequest(text=f"this is not a ConversionReview: {error}") from None
    response = await _convert_all(converter, objects, request.desired)
    review = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "ConversionReview",
        "response": {"uid": request.uid, **response},
    }
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")


def _convert(converter: Converter, obj: Object, desired: str) -> msgspec.Raw:
    # On its way to or from etcd, an object has a UID and no resource version.
    is_transient = bool(obj.resource_version or not obj.uid)
    for target in converter.path(type(obj), converter.class_for(desired, obj.resource_type.kind)):
        obj = converter.step(obj, target, is_transient=is_transient)
    return msgspec.Raw(obj.to_json())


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
            if len(raw) > _LARGE_BYTES:
                async with _threads.setdefault(converter, asyncio.Semaphore(_MAX_THREADS)):
                    converted.append(await in_own_thread(_convert, converter, obj, desired))
            else:
                converted.append(_convert(converter, obj, desired))
        except WouldLoseData as error:
            message = f"cannot convert {what} to {desired}, since {error}"
            return {"result": {"status": "Failure", "message": message}}
        except Exception as error:
            # The requester sees the message, so it leaves out the error, which may hold a secret.
            log.exception("cannot convert %s to %s: %s", what, desired, error)
            message = f"cannot convert {what} to {desired}; see the operator's log"
            return {"result": {"status": "Failure", "message": message}}
    return {"result": {"status": "Success"}, "convertedObjects": converted}
