"""Migrating the objects of one CRD, and trimming its `storedVersions` once that is safe."""

import asyncio
import base64
import hashlib
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

from pyinformer._async.backoff import jittered_backoff
from pyinformer.api import ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.meta.v1 import APIResourceList
from pyinformer.cli.migrate.field_managers import moved_entries
from pyinformer.client import (
    ApiError,
    Client,
    Gone,
    KubernetesError,
    NotFound,
    ServerError,
    TooManyRequests,
    TransportError,
    retry_on_conflict,
)
from pyinformer.runtime.crds import DefinitionError, DueObject, NotMigratable, Rewriter
from pyinformer.runtime.crds.definitions import check_storable

R = TypeVar("R")

_WORKERS = 8
_SETTLE_SECONDS = 5.0
"""Kubernetes gives its API servers this long to take up a new CRD."""
_ATTEMPTS = 6
_FIRST_BACKOFF, _MAX_BACKOFF = 0.5, 8.0
_PROGRESS_SECONDS = 5.0
_MAX_NAMED = 20
_UNTRIMMED = "storedVersions is unchanged"


class _NotTakenUp(KubernetesError):
    """The API server has yet to store the kind in its new storage version."""


_TRANSIENT = ServerError, TooManyRequests, TransportError, Gone, _NotTakenUp


async def _retrying(attempt: Callable[[], Awaitable[R]]) -> R:
    for failures in range(1, _ATTEMPTS):
        try:
            return await attempt()
        except _TRANSIENT:
            await asyncio.sleep(jittered_backoff(failures, _FIRST_BACKOFF, _MAX_BACKOFF))
    return await attempt()


def _storage_version(crd: CustomResourceDefinition) -> str:
    return next(version.name for version in crd.spec.versions if version.storage)


def _check_installed(live: CustomResourceDefinition, wanted: CustomResourceDefinition) -> None:
    """Refuses a cluster in which a rewrite would go to the wrong version, or drop fields."""
    storage, advice = _storage_version(live), "install this release's CRD first"
    if storage != (expected := _storage_version(wanted)):
        raise NotMigratable(f"the cluster stores {storage}, and the classes {expected}; {advice}")
    versions = {version["name"]: version for version in live.spec.to_dict()["versions"]}
    if not versions[storage]["served"]:
        raise NotMigratable(f"the cluster does not serve the storage version {storage}; {advice}")
    if live.spec.conversion and live.spec.conversion.strategy == "Webhook":
        return
    if wanted.spec.conversion and wanted.spec.conversion.strategy == "Webhook":
        raise NotMigratable(f"the cluster's CRD lacks the manager's conversions; {advice}")
    if live.spec.versions == wanted.spec.versions:  # `definition` has checked these.
        return
    schemas = {name: version["schema"]["openAPIV3Schema"] for name, version in versions.items()}
    for name in live.status.stored_versions:
        try:
            check_storable(schemas[name], schemas[storage], name, storage)
        except DefinitionError as error:
            raise NotMigratable(f"a migration would lose {error}") from None


class Migration:
    """`wanted` is the CRD that the manager's classes give."""

    def __init__(self, client: Client, wanted: CustomResourceDefinition) -> None:
        self._client, self._wanted = client, wanted
        spec, self._storage = wanted.spec, _storage_version(wanted)
        self._kind = ResourceType(
            spec.group, self._storage, spec.names.kind, spec.names.plural, spec.scope != "Cluster"
        )
        self._refused: set[str] = set()
        self._done = self._due = 0
        self._last_said = time.monotonic()

    async def run(self) -> None:
        """Raises `NotMigratable` or a `KubernetesError` unless only the storage version is left."""
        crd = await self._read()
        _check_installed(crd, self._wanted)
        old = [name for name in crd.status.stored_versions if name != self._storage]
        checkpoint = "0"
        if old:
            # An object that is written after the checkpoint must be stored in the new version.
            await _retrying(self._check_taken_up)
            await asyncio.sleep(_SETTLE_SECONDS)
            checkpoint = await _retrying(partial(Rewriter.checkpoint, self._kind, self._client))
        lasting = {self._kind.api_version} | {
            f"{self._kind.group}/{version.name}"
            for version in crd.spec.versions
            if version.served and not version.deprecated and version.name not in old
        }
        amend = partial(moved_entries, lasting=lasting, to=self._kind.api_version)
        await self._rewrite_all(Rewriter(self._kind, checkpoint, amend))
        if old:
            await _retrying(partial(retry_on_conflict, partial(self._trim, crd)))
        no_longer = f", no longer in {', '.join(old)}" if old else ""
        print(f"{crd.name}: stored only in {self._storage}{no_longer}", flush=True)

    def _say(self, text: str) -> None:
        self._last_said = time.monotonic()
        print(f"{self._wanted.name}: {text}", file=sys.stderr, flush=True)

    async def _read(self) -> CustomResourceDefinition:
        try:
            return await self._client.get(CustomResourceDefinition, self._wanted.name)
        except NotFound:
            raise NotMigratable("the cluster has no such CRD") from None

    async def _check_taken_up(self) -> None:
        """Discovery tells the storage version as a hash."""
        kind = self._kind
        digest = hashlib.sha256(f"{kind.api_version}/{kind.kind}".encode()).digest()
        try:
            reply = await self._client.request("GET", f"/apis/{kind.api_version}")
        except NotFound:
            reply = b"{}"
        hashes = (each.storage_version_hash for each in APIResourceList.from_json(reply).resources)
        if base64.b64encode(digest[:8]).decode() not in hashes:
            raise _NotTakenUp(f"the API server does not yet store {kind.version}; run this again")

    async def _rewrite_all(self, rewriter: Rewriter) -> None:
        while True:
            found, total = await _retrying(partial(rewriter.due, self._client))
            if not (due := [obj for obj in found if obj.uid not in self._refused]):
                break
            self._done, self._due = 0, len(due)
            self._say(f"migrating {len(due):,} of {total:,} objects to {self._storage}")
            shared = iter(due)
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(_WORKERS):
                        workers.create_task(self._work(rewriter, shared))
            except* KubernetesError as failures:
                raise failures.exceptions[0] from None
        if found:
            raise NotMigratable(
                f"the server refused {len(found):,} of {total:,} objects, so {_UNTRIMMED}; "
                "remove the cause and run this again"
            )

    async def _work(self, rewriter: Rewriter, objects: Iterator[DueObject]) -> None:
        for obj in objects:
            key = f"{obj.namespace}/{obj.name}".lstrip("/")
            try:
                await _retrying(partial(rewriter.rewrite, self._client, obj))
            except _TRANSIENT as error:
                raise KubernetesError(f"gave up at {key}, so {_UNTRIMMED}: {error}") from None
            except ApiError as error:
                self._refused.add(obj.uid)
                if len(self._refused) <= _MAX_NAMED:
                    self._say(f"{key} was refused: {error}")
            self._done += 1
            if time.monotonic() - self._last_said >= _PROGRESS_SECONDS:
                refused = f", {len(self._refused):,} refused" if self._refused else ""
                self._say(f"{self._done:,} of {self._due:,}{refused}")

    async def _trim(self, started: CustomResourceDefinition) -> None:
        """After any change of the spec, another version may have been stored for a while."""
        crd = await self._read()
        if (crd.uid, crd.metadata.generation) != (started.uid, started.metadata.generation):
            raise NotMigratable(f"the CRD has changed meanwhile, so {_UNTRIMMED}; run this again")
        patch = {
            "metadata": {"resourceVersion": crd.resource_version},
            "status": {"storedVersions": [self._storage]},
        }
        await self._client.patch(CustomResourceDefinition, crd.name, patch, subresource="status")
