"""The `Client` class, which adds the verbs that write to `reading.py` and `streaming.py`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeVar

import msgspec

from pyinformer.api import FieldSelector, PartialObjectMetadata, Resource, ResourceType, Selector
from pyinformer.api.codec import encode
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.internal import viewed_as
from pyinformer.api.meta.v1 import ObjectMeta, Status
from pyinformer.api.patches import wire_patch
from pyinformer.api.selectors import EVERYTHING, SelectorLike, narrowing
from pyinformer.api.wire import decoder_for
from pyinformer.client import go_yaml
from pyinformer.client.http.transport import JSON, encode_query
from pyinformer.client.paths import resource_path
from pyinformer.client.reading import accept_header, selection
from pyinformer.client.streaming import StreamingClient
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
_APPLY = "application/apply-patch+yaml"
# Unless it is told otherwise, the server leaves the pods of these kinds running with no owner.
_ORPHANED_BY_DEFAULT = ("batch", "Job"), ("", "ReplicationController")
# The reply to a `delete_collection` holds every deleted object, and nothing reads it.
_MAX_UNREAD_BYTES = 1024 * 1024


class _Target(msgspec.Struct, gc=False):
    kind: type[Resource]
    namespace: str | None
    name: str | None
    subresource: str | None = None


def _full_body(obj: Resource) -> bytes:
    if isinstance(obj, PartialObjectMetadata):
        raise TypeError(f"writing {obj!r} whole would erase all but its metadata; use patch()")
    return obj.to_json()


@lru_cache(maxsize=256)
def _apply_query(field_manager: str, force: bool) -> str:
    return encode_query({"fieldManager": field_manager, "force": "true" if force else None})


def _patch_content_type(patch: Patch, patch_type: str) -> str:
    if patch_type not in _PATCH_TYPES:
        raise ValueError(f"the patch type must be one of {', '.join(_PATCH_TYPES)}")
    is_list = not isinstance(patch, dict) and isinstance(patch, Sequence)
    if isinstance(patch, (str, bytes)) or is_list != (patch_type == "json"):
        raise TypeError("a patch is a dict, or with type='json' a list of operations")
    return _PATCH_TYPES[patch_type]


class Client(StreamingClient):
    """Talks to one API server. Safe to share between the tasks of one event loop.

    A request is sent again only where that cannot apply it twice: once after a 401, after a 429
    with Retry-After, and for a read after a 5xx with Retry-After. For any other failure, the
    error's `outcome_unknown` tells whether a write may have been applied.
    """

    async def _write(
        self,
        verb: Verb,
        target: _Target,
        body: bytes,
        decode: Callable[[bytes], R],
        *,
        dry_run: bool,
        query: str = "",
        content_type: str = JSON,
        uid: str = "",
        sent_version: str = "",
    ) -> R:
        kind, namespace = await self._locate(target.kind, target.namespace)
        # A missing name must not turn a delete into that of the whole collection.
        collection = verb in ("create", "delete_collection") and not target.subresource
        name = None if collection else target.name or ""
        path = resource_path(kind, namespace, name, target.subresource)
        write = Write(verb, kind, namespace, target.name, target.subresource, uid, sent_version)
        try:
            with self._resolver.checking(target.kind.resource_type):
                reply = await self._transport.request(
                    _METHODS.get(verb, "DELETE"),
                    path,
                    f"{query}&dryRun=All".lstrip("&") if dry_run else query,
                    body,
                    accept=accept_header(target.kind) if verb == "patch" else JSON,
                    content_type=content_type,
                    max_bytes=_MAX_UNREAD_BYTES if verb == "delete_collection" else None,
                    write=write,
                    # A proxy passes the request on to a program that knows nothing of dry runs.
                    is_dry_run=dry_run and target.subresource != "proxy",
                )
            if verb == "delete" and not uid:
                write.uid = _deleted_uid(reply)
            result = write.reply = decode(reply)
        except BaseException as error:
            write.error = error
            raise
        finally:
            if self._observer is not None and not dry_run:
                self._observer(write)
        return result

    async def _check_owners(self, obj: Resource) -> None:
        if obj.owner_refs and (check := self._transport.check_owners) is not None:
            await check(obj)

    async def create(self, obj: T, *, dry_run: bool = False) -> T:
        await self._check_owners(obj)
        target = _Target(type(obj), obj.namespace, obj.name or None)
        decode = decoder_for(type(obj)).object
        return await self._write("create", target, _full_body(obj), decode, dry_run=dry_run)

    async def replace(self, obj: T, *, subresource: str | None = None, dry_run: bool = False) -> T:
        """PUT. Raises `Conflict` if the object has changed since `obj` was read."""
        if subresource is None:
            await self._check_owners(obj)
        return await self._write(
            "replace",
            _Target(type(obj), obj.namespace, obj.name, subresource),
            _full_body(obj),
            decoder_for(type(obj)).object,
            dry_run=dry_run,
            uid=obj.uid,
            sent_version=obj.resource_version,
        )

    async def patch(
        self,
        kind: type[T],
        name: str,
        patch: Patch,
        *,
        namespace: str | None = None,
        type: PatchType = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> T:
        """The patch may name a field as on the wire or as in Python, and hold typed values."""
        return await self._write(
            "patch",
            _Target(kind, namespace, name, subresource),
            encode(wire_patch(kind, patch)),
            decoder_for(kind).object,
            dry_run=dry_run,
            content_type=_patch_content_type(patch, type),
        )

    async def apply(
        self,
        obj: T,
        *,
        field_manager: str,
        force: bool = False,
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> T:
        """Server-side apply of the fields that are set in `obj`."""
        await self._check_owners(obj)
        return await self._write(
            "patch",
            _Target(type(obj), obj.namespace, obj.name, subresource),
            go_yaml.from_json(_full_body(obj)),
            decoder_for(type(obj)).object,
            dry_run=dry_run,
            query=_apply_query(field_manager, force),
            content_type=_APPLY,
        )

    async def delete(
        self,
        kind: type[Resource],
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: Propagation | None = None,
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
    ) -> None:
        """`uid` and `resource_version` are preconditions: a mismatch raises `Conflict`.

        As with kubectl, the object's dependents go too, unless `propagation` says otherwise.
        """
        if uid == "" or resource_version == "":
            raise ValueError("a precondition is empty; take it from an object that the server sent")
        resolved, _ = await self._locate(kind, namespace)
        preconditions = _given(uid=uid, resourceVersion=resource_version)
        await self._write(
            "delete",
            _Target(kind, namespace, name),
            _delete_options(resolved, propagation, grace_period_seconds, dry_run, preconditions),
            lambda _: None,
            dry_run=dry_run,
            uid=uid or "",
            sent_version=resource_version or "",
        )

    async def delete_collection(
        self,
        kind: type[Resource],
        *,
        namespace: str | None = None,
        selector: SelectorLike = EVERYTHING,
        field_selector: FieldSelectorLike = EVERYTHING,
        propagation: Propagation | None = None,
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
    ) -> None:
        """Deletes what matches in one namespace, or all that is there if no selector is given.

        A selector that is given but empty raises `ValueError`, as does a namespace for a kind that
        has none, since either would delete more than the call seems to say.
        """
        labels = narrowing(Selector, selector, "selector")
        fields = narrowing(FieldSelector, field_selector, "field_selector")
        resolved, _ = await self._locate(kind, namespace)
        if namespace and not resolved.namespaced:
            raise ValueError(f"a {resolved.kind} is in no namespace; omit namespace= to mean all")
        await self._write(
            "delete_collection",
            _Target(kind, namespace, None),
            _delete_options(resolved, propagation, grace_period_seconds, dry_run),
            lambda _: None,
            dry_run=dry_run,
            query=encode_query(selection(labels, fields)),
        )

    def subresource(
        self, kind: type[Resource], name: str, subresource: str, *, namespace: str | None = None
    ) -> "Subresource":
        """A subresource whose body is of another kind: `scale`, `eviction`, `binding`, `token`.

        For one that takes the object itself, like `status`, the verbs have `subresource=`.
        """
        return Subresource(self, _Target(kind, namespace, name, subresource))


class Subresource:
    """The verbs for one subresource of one object. `Client.subresource` creates it."""

    def __init__(self, client: Client, target: _Target) -> None:
        self._client = client
        self._target = target

    async def get(self, kind: type[T]) -> T:
        client, target = self._client, self._target
        located = await client._locate(target.kind, target.namespace)
        path = resource_path(*located, target.name or "", target.subresource)
        return decoder_for(kind).object(await client._transport.request("GET", path))

    async def create(self, body: T, *, dry_run: bool = False) -> T:
        """Returns the server's version of `body`, or `body` itself if the reply is a `Status`."""

        def decode(reply: bytes) -> T:
            done = Status.from_json(reply).kind == "Status"
            return body if done else decoder_for(type(body)).object(reply)

        return await self._client._write(
            "create", self._target, _full_body(body), decode, dry_run=dry_run
        )

    async def replace(self, body: T, *, dry_run: bool = False) -> T:
        decode = decoder_for(type(body)).object
        return await self._client._write(
            "replace", self._target, _full_body(body), decode, dry_run=dry_run
        )

    async def patch(
        self, kind: type[T], patch: Patch, *, type: PatchType = "merge", dry_run: bool = False
    ) -> T:
        return await self._client._write(
            "patch",
            self._target,
            encode(wire_patch(kind, patch)),
            decoder_for(kind).object,
            dry_run=dry_run,
            content_type=_patch_content_type(patch, type),
        )


def _given(**members: object) -> dict[str, object]:
    return {name: value for name, value in members.items() if value is not None}


def _delete_options(
    kind: ResourceType,
    propagation: str | None,
    grace: int | None,
    dry_run: bool,
    preconditions: object = None,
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
        preconditions=preconditions,
    )
    return encode(options)


def _deleted_uid(reply: bytes) -> str:
    """Returns the deleted object's UID from the reply, which is a Status or the object."""
    status = Status.from_json(reply)
    if status.kind == "Status":
        return status.details.uid if status.details else ""
    return viewed_as(ObjectMeta, status.metadata).uid
