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
from pyinformer.cli.diff.changes import Draft, change_between, replacement
from pyinformer.cli.diff.findings import LeftBehind
from pyinformer.cli.diff.predecessors import left_behind
from pyinformer.cli.diff.secret_fields import Json, has_secrets
from pyinformer.cli.diff.secret_values import SecretValues
from pyinformer.cli.diff.stand_ins import as_if_new, merged_here
from pyinformer.cli.withheld_writes import read_target, untyped
from pyinformer.client import ApiError, Client, Conflict, Invalid, NotFound, ReadOnlyError
from pyinformer.client.writing import APPLY
from pyinformer.runtime.controller.children.immutable import immutable_fields
from pyinformer.runtime.controller.children.leftovers import (
    dry_run_without_leftovers,
    may_be_over_leftovers,
)
from pyinformer.runtime.controller.children.managed_fields import read_with_managers

# Any other, such as `proxy`, may be served by a program that knows nothing of dry runs.
_WITH_DRY_RUNS = {
    "approval",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "finalize",
    "resize",
    "scale",
    "status",
    "token",
}
_CREATION, _DELETION = "creation", "deletion"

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
    secrets: SecretValues
    has_sent_secrets: bool = False
    changes: dict[tuple[_Target, str], Draft] = field(default_factory=dict)
    left_behind: list[LeftBehind] = field(default_factory=list)
    _made: dict[_Target, bytes] = field(default_factory=dict)
    _deleted: dict[_Target, Json] = field(default_factory=dict)
    _taken_over: set[_Target] = field(default_factory=set)

    async def answer(self, write: ReadOnlyError) -> bytes:
        """Returns what the server would reply, or raises `write` if no dry run can tell."""
        kind, subresource = write.resource_type, write.subresource
        if kind is None or (subresource and subresource not in _WITH_DRY_RUNS):
            raise write
        if has_secrets(kind):
            self.has_sent_secrets = True
            self.secrets.learn(kind, json.loads(write.body or "{}"))
        if write.is_dry_run:
            return await self._send(write)
        target = _target_of(kind, write.namespace, write.name)
        if write.verb == "delete_collection":
            return await self._delete_collection(write, kind)
        if write.verb == "delete" and target in self._made:
            self.changes.pop((target, _CREATION), None)
            return self._made.pop(target)
        if write.verb == "delete" or write.subresource == "eviction":
            before, reply = await read_target(self.client, write), await self._send(write)
            self._note(write, kind, json.loads(before), None)
            return reply
        if target in self._deleted and _is_whole(write) and not subresource:
            return await self._make_again(write, kind, target)
        try:
            reply = await self._outcome(write, kind)
        except NotFound:
            # The object, or its namespace, would have been made by an earlier write.
            if target in self._made:
                return await self._change_made(write, kind, target)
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

    async def _make_again(self, write: ReadOnlyError, kind: ResourceType, target: _Target) -> bytes:
        """The deleted object is still stored, so a dry run under its name would meet it."""
        body = untyped(kind).from_json(write.body or b"")
        placed = body.merge({"metadata": {"namespace": write.namespace or None}})
        reply = await as_if_new(self.client, placed)
        self.changes[target, _DELETION] = replacement(
            kind, self._deleted[target], json.loads(reply)
        )
        return reply

    async def _change_made(
        self, write: ReadOnlyError, kind: ResourceType, target: _Target
    ) -> bytes:
        """The server does not have the object, so the write changes what its creation shows."""
        made = self._made[target]
        if write.subresource:
            return made
        if write.verb == "replace":
            made = write.body or made
        elif write.content_type == "application/merge-patch+json":
            made = await merged_here(self.client, write, kind, made)
        self._made[target] = made
        self._note(write, kind, None, json.loads(made))
        return made

    async def _outcome(self, write: ReadOnlyError, kind: ResourceType) -> bytes:
        """The installed schema of an outdated kind would drop or refuse the new fields."""
        if f"{kind.plural}.{kind.group}" not in self.outdated or write.subresource == "scale":
            return await self._dry_run(write, kind)
        if write.verb == "replace":
            return write.body or b""
        if not isinstance(json.loads(write.body or "{}"), dict):
            return await self._dry_run(write, kind)
        try:
            reply = await self._dry_run(write, kind)
        except ApiError as error:
            if not _may_be_over_the_schema(error):
                raise
            return await merged_here(self.client, write, kind, None)
        if write.content_type == APPLY:
            return reply  # An apply drops no field in silence.
        return await merged_here(self.client, write, kind, reply)

    async def _dry_run(self, write: ReadOnlyError, kind: ResourceType) -> bytes:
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
        is_named = metadata.get("name") or metadata.get("generateName")
        is_stored = is_named and (write.verb != "create" or not write.subresource)
        if not is_stored or kind.group in ("authentication.k8s.io", "authorization.k8s.io"):
            return
        # A dry run leaves the version as it is. A new object has none, or the one that was sent.
        version = metadata.get("resourceVersion")
        before = await self._stored(write, kind, version) if version else None
        if before is None:
            if not write.name:
                metadata.pop("name", None)  # The real one will be another.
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
        for each in before, after:
            self.secrets.learn(kind, each)
        if (draft := change_between(kind, before, after)) is None:
            return
        target = _target_of(kind, draft.change.namespace, draft.change.name)
        is_final = write.verb == "replace" or write.content_type == APPLY
        how = write.subresource if is_final else str(len(self.changes))
        if before is not None and after is None:
            self._deleted[target], how = before, _DELETION
        elif before is None and write.name:
            how = _CREATION
        self.changes[target, how] = draft


def _may_be_over_the_schema(error: ApiError) -> bool:
    """The server has no reason code for an unknown field, so its wording must tell."""
    if isinstance(error, Invalid):
        return not immutable_fields(error)
    return "unknown field" in str(error) or "field not declared in schema" in str(error)


def _is_whole(write: ReadOnlyError) -> bool:
    return write.verb == "create" or write.content_type == APPLY


def _field_manager(apply: ReadOnlyError) -> str:
    return parse_qs(apply.query)["fieldManager"][0]
