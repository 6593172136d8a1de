"""Sending a write, and reporting it to the client's hooks."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, TypeVar

import msgspec

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.codec import encode
from pyinformer.api.internal import viewed_as
from pyinformer.api.meta.v1 import ObjectMeta, Status
from pyinformer.api.patches import wire_patch
from pyinformer.api.wire import decoder_for
from pyinformer.client.discovery import locate
from pyinformer.client.http.transport import JSON, Transport, encode_query
from pyinformer.client.paths import resource_path
from pyinformer.client.reading import accept_header
from pyinformer.client.writes import Verb, Write

T = TypeVar("T", bound=Resource)
R = TypeVar("R", bound=Resource | None)

Patch = Mapping[str, Any] | Sequence[Mapping[str, Any]]
PatchType = Literal["merge", "strategic", "json"]
Propagation = Literal["Background", "Foreground", "Orphan"]

_METHODS = {"create": "POST", "replace": "PUT", "patch": "PATCH"}
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
APPLY = "application/apply-patch+yaml"
# Unless it is told otherwise, the server leaves the pods of these kinds running with no owner.
_ORPHANED_BY_DEFAULT = ("batch", "Job"), ("", "ReplicationController")
# The reply to a `delete_collection` holds every deleted object, and nothing reads it.
_MAX_UNREAD_BYTES = 1024 * 1024
# A JSON patch can also bring owners along with a whole object or its whole metadata.
_MAY_SET_OWNERS = re.compile(rb'["/]ownerReferences|"path":"(/metadata)?"')


class Target(msgspec.Struct):
    """What a write goes to."""

    transport: Transport
    kind: type[Resource]
    namespace: str | None
    name: str | None
    subresource: str | None = None

    async def write(
        self,
        verb: Verb,
        body: bytes,
        decode: Callable[[bytes], R],
        dry_run: bool,
        *,
        whole: Resource | None = None,
        query: str = "",
        content_type: str = JSON,
        uid: str = "",
        sent_version: str = "",
    ) -> R:
        """`whole` is the object, if the body holds all of its owner references."""
        transport, owners = self.transport, self.transport.hooks.owners
        owners = owners if owners is not None and owners.is_needed else None
        if owners is not None and whole is not None:
            await owners.check(whole)
        kind, namespace = await locate(transport, self.kind, self.namespace)
        # A missing name must not turn a delete into that of the whole collection.
        collection = verb in ("create", "delete_collection") and not self.subresource
        name = None if collection else self.name or ""
        write = Write(verb, kind, namespace, self.name, self.subresource, uid, sent_version)
        send = partial(
            transport.request,
            _METHODS.get(verb, "DELETE"),
            resource_path(kind, namespace, name, self.subresource),
            body=body,
            accept=accept_header(self.kind) if verb == "patch" else JSON,
            content_type=content_type,
            max_bytes=_MAX_UNREAD_BYTES if verb == "delete_collection" else None,
            write=write,
            # A proxy passes the request on to a program that knows nothing of dry runs.
            is_dry_run=dry_run and self.subresource != "proxy",
        )
        try:
            if owners is not None and whole is None and self._may_set_owners(verb, body):
                # Only the server can tell what a patch of any type makes of the references.
                await owners.check(decoder_for(self.kind).object(await send("dryRun=All")))
            reply = await send(f"{query}&dryRun=All".lstrip("&") if dry_run else query)
            if verb == "delete" and not uid:
                write.uid = _deleted_uid(reply)
            result = write.reply = decode(reply)
        except BaseException as error:
            write.error = error
            raise
        finally:
            if transport.hooks.observer is not None and not dry_run:
                transport.hooks.observer(write)
        return result

    def _may_set_owners(self, verb: Verb, body: bytes) -> bool:
        is_of_object = verb == "patch" and self.subresource in (None, "status")
        return is_of_object and _MAY_SET_OWNERS.search(body) is not None


class Subresource:
    """The verbs for one subresource of one object. `Client.subresource` creates it."""

    def __init__(self, target: Target) -> None:
        self._target = target

    async def get(self, kind: type[T]) -> T:
        """Reads the subresource, whose class is `kind`."""
        target = self._target
        located = await locate(target.transport, target.kind, target.namespace)
        path = resource_path(*located, target.name or "", target.subresource)
        return decoder_for(kind).object(await target.transport.request("GET", path))

    async def create(self, body: T, *, dry_run: bool = False) -> T:
        """Returns the server's version of `body`, or `body` itself if the reply is a `Status`."""

        def decode(reply: bytes) -> T:
            done = Status.from_json(reply).kind == "Status"
            return body if done else decoder_for(type(body)).object(reply)

        return await self._target.write("create", full_body(body), decode, dry_run)

    async def replace(self, body: T, *, dry_run: bool = False) -> T:
        """Replaces the subresource. Raises `Conflict` if the version of `body` is outdated."""
        decode = decoder_for(type(body)).object
        return await self._target.write("replace", full_body(body), decode, dry_run)

    async def patch(
        self, kind: type[T], patch: Patch, *, type: PatchType = "merge", dry_run: bool = False
    ) -> T:
        """Patches the subresource, as `Client.patch` does an object."""
        body, content_type = encoded_patch(kind, patch, type)
        decode = decoder_for(kind).object
        return await self._target.write("patch", body, decode, dry_run, content_type=content_type)


def full_body(obj: Resource) -> bytes:
    if isinstance(obj, PartialObjectMetadata):
        raise TypeError(f"writing {obj!r} whole would erase all but its metadata; use patch()")
    return obj.to_json()


@lru_cache(maxsize=256)
def apply_query(field_manager: str, force: bool) -> str:
    return encode_query({"fieldManager": field_manager, "force": "true" if force else None})


def encoded_patch(kind: type[Resource], patch: Patch, patch_type: str) -> tuple[bytes, str]:
    """The body and its content type."""
    if patch_type not in _PATCH_TYPES:
        raise ValueError(f"the patch type must be one of {', '.join(_PATCH_TYPES)}")
    is_list = not isinstance(patch, dict) and isinstance(patch, Sequence)
    if isinstance(patch, (str, bytes)) or is_list != (patch_type == "json"):
        raise TypeError("a patch is a dict, or with type='json' a list of operations")
    return encode(wire_patch(kind, patch)), _PATCH_TYPES[patch_type]


def _given(**members: object) -> dict[str, object]:
    return {name: value for name, value in members.items() if value is not None}


def delete_options(
    kind: ResourceType,
    propagation: str | None,
    grace: int | None,
    dry_run: bool,
    uid: str | None = None,
    version: str | None = None,
) -> bytes:
    # Other kinds get no policy, since one would take an `orphan` or `foregroundDeletion` finalizer
    # off an object that is already being deleted.
    if propagation is None and (kind.group, kind.kind) in _ORPHANED_BY_DEFAULT:
        propagation = "Background"
    # Given a body, the server ignores the options in the URL, dryRun among them.
    options = _given(
        propagationPolicy=propagation,
        gracePeriodSeconds=grace,
        dryRun=["All"] if dry_run else None,
        preconditions=_given(uid=uid, resourceVersion=version) or None,
    )
    return encode(options)


def _deleted_uid(reply: bytes) -> str:
    """Returns the deleted object's UID from the reply, which is a Status or the object."""
    status = Status.from_json(reply)
    if status.kind == "Status":
        return status.details.uid if status.details else ""
    return viewed_as(ObjectMeta, status.metadata).uid
