"""Answering one reconcile's writes with dry runs, and noting what each would change.

The operator's client is read-only. What it withholds comes here, and leaves only with `dryRun=All`.
"""

import json
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from pyinformer.api import Resource, ResourceType
from pyinformer.api.kinds import object_key
from pyinformer.api.meta.v1 import Status
from pyinformer.cli.diff.changes import Json, change_between, has_secrets
from pyinformer.cli.diff.findings import Change, LeftBehind
from pyinformer.cli.diff.predecessors import left_behind
from pyinformer.cli.withheld_writes import read_target, untyped
from pyinformer.client import Client, Conflict, Invalid, NotFound, ReadOnlyError
from pyinformer.client.writing import APPLY
from pyinformer.runtime.controller.children.leftovers import (
    dry_run_without_leftovers,
    may_be_over_leftovers,
)
from pyinformer.runtime.controller.children.managed_fields import read_with_managers

_Target = tuple[str, str, str]
"""The group, the kind and the key of an object."""


def _target_of(kind: ResourceType, namespace: str, name: str) -> _Target:
    return kind.group, kind.kind, object_key(namespace, name)


@dataclass
class DryRuns:
    client: Client
    cached: Callable[[ResourceType, str], Resource | None]
    outdated: Container[str]
    """These are the names of the CRDs that the operator would change first."""
    has_sent_secrets: bool = False
    changes: dict[tuple[_Target, str], Change] = field(default_factory=dict)
    left_behind: list[LeftBehind] = field(default_factory=list)
    _made: dict[_Target, bytes] = field(default_factory=dict)
    _taken_over: set[_Target] = field(default_factory=set)

    async def answer(self, write: ReadOnlyError) -> bytes:
        """Returns what the server would reply, or raises `write` if no dry run can tell."""
        # A proxy passes the request on to a program that knows nothing of dry runs.
        if (kind := write.resource_type) is None or write.subresource == "proxy":
            raise write
        self.has_sent_secrets |= has_secrets(kind)
        if write.is_dry_run:
            return await self._send(write)
        target = _target_of(kind, write.namespace, write.name)
        if write.verb == "delete_collection":
            return await self._delete_collection(write, kind)
        if write.verb == "delete" or write.subresource == "eviction":
            before, reply = await read_target(self.client, write), await self._send(write)
            self._note(write, kind, json.loads(before), None)
            return reply
        try:
            reply = await self._outcome(write, kind)
        except NotFound:
            # The object, or its namespace, would have been made by an earlier write.
            if target in self._made:
                return self._made[target]
            if ("", "Namespace", write.namespace) not in self._made or not _is_whole(write):
                raise
            reply = write.body or b""
        await self._note_outcome(write, kind, target, reply)
        return reply

    async def _send(self, write: ReadOnlyError) -> bytes:
        body, query = write.body, f"{write.query}&dryRun=All".lstrip("&")
        if write.method == "DELETE":  # Given a body, the server ignores the options in the URL.
            body = json.dumps({**json.loads(body or "{}"), "dryRun": ["All"]}).encode()
        return await self.client.transport.request(
            write.method, write.path, query, body, content_type=write.content_type
        )

    async def _outcome(self, write: ReadOnlyError, kind: ResourceType) -> bytes:
        if write.verb == "replace" and f"{kind.plural}.{kind.group}" in self.outdated:
            return write.body or b""  # The installed schema would drop or refuse the new fields.
        try:
            return await self._send(write)
        except Invalid as error:
            # `ctx.apply` would clear the way with writes, which here would not be stored.
            if write.content_type != APPLY or not may_be_over_leftovers(error):
                raise
            body = untyped(kind).from_json(write.body or b"")
            if (stored := await read_with_managers(self.client, body)) is None:
                raise
            manager = _field_manager(write)
            return (
                await dry_run_without_leftovers(self.client, body, stored, manager, error)
            ).to_json()

    async def _note_outcome(
        self, write: ReadOnlyError, kind: ResourceType, target: _Target, reply: bytes
    ) -> None:
        after = json.loads(reply)
        metadata = after.get("metadata", {})
        is_stored = metadata.get("name") and (write.verb != "create" or not write.subresource)
        if not is_stored or kind.group in ("authentication.k8s.io", "authorization.k8s.io"):
            return
        # A dry run leaves the version as it is. A new object has none, or the one that was sent.
        version = metadata.get("resourceVersion")
        before = await self._stored(write, kind, version) if version else None
        if before is None:
            if not write.name:
                del metadata["name"]  # The real one will be another.
            self._made[target] = reply
            self._note(write, kind, None, after)
            return
        if before["metadata"]["resourceVersion"] != version:
            message = f"{kind.kind} {target[2]} keeps changing"
            raise Conflict(Status(code=409, reason="Conflict", message=message))
        if write.verb == "patch" and b'"managedFields"' in (write.body or b""):
            self._taken_over.add(target)
        elif write.content_type == APPLY and target in self._taken_over:
            applied = untyped(kind).from_json(reply), untyped(kind).from_json(write.body or b"")
            self.left_behind += await left_behind(self.client, *applied, _field_manager(write))
        self._note(write, kind, before, after)

    async def _stored(self, write: ReadOnlyError, kind: ResourceType, version: str) -> Json | None:
        cached = self.cached(kind, object_key(write.namespace, write.name))
        if cached and cached.resource_version == version and write.subresource != "scale":
            return cached.to_dict()
        try:
            return dict(json.loads(await read_target(self.client, write)))
        except NotFound:
            return None

    async def _delete_collection(self, write: ReadOnlyError, kind: ResourceType) -> bytes:
        reply = await self._send(write)
        for each in json.loads(reply).get("items") or ():
            self._note(write, kind, each, None)
        return reply

    def _note(
        self, write: ReadOnlyError, kind: ResourceType, before: Json | None, after: Json | None
    ) -> None:
        """Each write is compared with the stored object, so only a whole one replaces another."""
        if (change := change_between(kind, before, after)) is not None:
            is_final = write.verb == "replace" or write.content_type == APPLY
            how = write.subresource if is_final else str(len(self.changes))
            self.changes[_target_of(kind, change.namespace, change.name), how] = change


def _is_whole(write: ReadOnlyError) -> bool:
    return write.verb == "create" or write.content_type == APPLY


def _field_manager(apply: ReadOnlyError) -> str:
    return parse_qs(apply.query)["fieldManager"][0]
