"""Answering the API server's AdmissionReviews."""

import logging
from typing import Any

import msgspec
from aiohttp import web

from pyinformer.api import DecodeError, Resource
from pyinformer.api.authentication.v1 import UserInfo
from pyinformer.api.internal import raw_members
from pyinformer.api.kinds import object_key
from pyinformer.client import Client
from pyinformer.runtime.observe.logs import KeyedLog, working_on
from pyinformer.runtime.webhooks.admission import Admission, Denied, Operation, Webhook

_NULL = msgspec.Raw(b"null")


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: Operation
    name: str = ""
    namespace: str = ""
    user_info: msgspec.Raw = msgspec.Raw(b"{}")
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL
    dry_run: bool = False


class _Review(msgspec.Struct):
    request: _Request


async def answer(webhook: Webhook, client: Client, http: web.Request) -> web.Response:
    body = await http.read()
    try:
        request = msgspec.json.decode(body, type=_Review).request
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise web.HTTPBadRequest(text=f"this is not an AdmissionReview: {error}") from None
    key = object_key(request.namespace, request.name)
    working_on.set((webhook.name, key))
    logger = logging.getLogger(f"pyinformer.webhook.{webhook.name}")
    log = KeyedLog(logger, {"controller": webhook.name, "key": key})
    warnings: list[str] = []
    verdict: dict[str, Any]
    try:
        old = None if request.old_object == _NULL else _read(webhook, request.old_object)
        obj = _read(
            webhook, request.old_object if request.operation == "DELETE" else request.object
        )
        user = UserInfo.from_json(bytes(request.user_info))
        admission = Admission(request.operation, old, user, request.dry_run, client, log, warnings)
        result = await webhook.function(obj, admission)
        verdict = {"allowed": True, **_patch(webhook, obj, result)}
    except (Denied, DecodeError) as refusal:
        code = 403 if isinstance(refusal, Denied) else 400
        verdict = {"allowed": False, "status": {"code": code, "message": str(refusal)}}
    except Exception as error:
        # An HTTP error leaves the decision to the failure policy. The error's text may hold a
        # secret, so it goes only to the log.
        log.exception("the webhook failed: %s", error)
        raise web.HTTPInternalServerError(text="the webhook failed; see its log") from None
    review = {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, "warnings": warnings, **verdict},
    }
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")


def _read(webhook: Webhook, raw: msgspec.Raw) -> Resource:
    return webhook.kind.from_json(bytes(raw))


def _patch(webhook: Webhook, old: Resource, new: object) -> dict[str, Any]:
    """The response's JSON patch. It replaces changed sections whole, as objects are lossless."""
    if not webhook.mutates:
        if new is not None:  # Otherwise `return False` would silently allow the request.
            raise TypeError("a validating webhook returns nothing; to refuse, raise Denied")
        return {}
    if not isinstance(new, type(old)):
        raise TypeError(f"a mutating webhook returns the {type(old).__name__}, changed or not")
    before, after = raw_members(old), raw_members(new)
    steps = [{"op": "remove", "path": _pointer(name)} for name in before if name not in after]
    changed = {name: raw for name, raw in after.items() if before.get(name) != raw}
    adds = [{"op": "add", "path": _pointer(name), "value": raw} for name, raw in changed.items()]
    if not steps and not adds:
        return {}
    return {"patchType": "JSONPatch", "patch": msgspec.json.encode([*steps, *adds])}


def _pointer(member: str) -> str:
    return "/" + member.replace("~", "~0").replace("/", "~1")
