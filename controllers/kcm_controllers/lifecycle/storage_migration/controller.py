"""Takes each StorageVersionMigration from its start to its end, one at a time for a resource."""

from contextlib import suppress
from datetime import timedelta

from kcm_controllers.common.live import list_live, retry_live
from kcm_controllers.lifecycle.storage_migration import definitions, status
from kcm_controllers.lifecycle.storage_migration.rewriting import Backlog, NotDiscovered, find_kind
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api.storagemigration.v1 import (
    StorageVersionMigration,
    StorageVersionMigrationStatus,
)
from pyinformer.client import ApiError, KubernetesError
from pyinformer.runtime import Caches
from pyinformer.runtime.crds import NotMigratable, Rewriter
from pyinformer.workqueue import ExponentialRateLimiter

_UNFINISHED = "unfinished-by-resource"
_MAX_PER_SYNC = 500
_DISCOVERY_GRACE = timedelta(minutes=1)
"""A CRD that is created together with its migration gets this long to be served."""
_DISCOVERY_RETRY_SECONDS = 5
_FINAL_CODES = 400, 403, 405, 413, 415, 422
"""A patch that gets one of these fails the migration. Any other error is retried."""
_MAX_MESSAGE = 2000


def _target(migration: StorageVersionMigration) -> tuple[str, str]:
    return migration.spec.resource.group, migration.spec.resource.resource


def _is_unfinished(migration: StorageVersionMigration) -> bool:
    return status.holds(migration, "Running") or not status.has_ended(migration)


def _finished(old: StorageVersionMigration | None, new: StorageVersionMigration | None) -> bool:
    return old is not None and _is_unfinished(old) and not (new and _is_unfinished(new))


async def _report(
    ctx: Context, migration: StorageVersionMigration, new: StorageVersionMigrationStatus
) -> None:
    """The role may not get a migration, so after a conflict the latest one is listed."""

    async def write(base: StorageVersionMigration) -> None:
        if base.status == migration.status:
            await ctx.set_status(base, new)
        else:
            ctx.requeue_after(1)

    await retry_live(ctx.client, migration, write, list_live)


class StorageMigrator(Controller[StorageVersionMigration]):
    """With `updates_crds`, the migration of a custom kind also shows in its CRD's status."""

    def __init__(self, kind: type[StorageVersionMigration], *, updates_crds: bool) -> None:
        super().__init__(
            kind,
            name="storage-version-migrator-controller",
            # Its own reports of errors must not bring the next attempt forward.
            when=lambda old, new: not (old and new) or old.uid != new.uid or status.has_ended(new),
            watches=[Watch(kind, self._next_in_line, when=_finished)],
            indexes=[Index(kind, _UNFINISHED, lambda m: [_target(m)] if _is_unfinished(m) else [])],
            rate_limiter=ExponentialRateLimiter(0.1, 300),
        )
        self._updates_crds = updates_crds
        self._backlogs: dict[str, tuple[str, Backlog]] = {}

    def _next_in_line(self, migration: StorageVersionMigration, caches: Caches) -> list[str]:
        """Returns the key of the resource's running migration, or else of its oldest."""
        line = sorted(
            caches[self.kind].by_index(_UNFINISHED, _target(migration)),
            key=lambda m: (not status.holds(m, "Running"), m.metadata.creation_timestamp, m.name),
        )
        return [each.key for each in line[:1]]

    async def deleted(self, key: str, ctx: Context) -> None:
        self._backlogs.pop(key, None)

    async def reconcile(self, migration: StorageVersionMigration, ctx: Context) -> None:
        is_running = status.holds(migration, "Running")
        if status.has_ended(migration):
            self._backlogs.pop(migration.key, None)
            if is_running:  # The Go binary ends a migration in two steps, and made only the first.
                await self._note_end(migration, status.holds(migration, "Succeeded"), ctx)
                await _report(ctx, migration, status.stopped(migration, ctx.now()).status)
        elif is_running or self._next_in_line(migration, ctx.caches) == [migration.key]:
            try:
                if is_running and migration.status.resource_version:
                    await self._advance(migration, ctx)
                else:
                    await self._start(migration, ctx)
            except NotMigratable as error:
                created = migration.metadata.creation_timestamp or ctx.now()
                if isinstance(error, NotDiscovered) and ctx.now() < created + _DISCOVERY_GRACE:
                    ctx.requeue_after(_DISCOVERY_RETRY_SECONDS)
                else:
                    await self._end(migration, str(error)[:_MAX_MESSAGE], ctx)

    async def _start(self, migration: StorageVersionMigration, ctx: Context) -> None:
        """The CRD's generation is noted first, so a change of it after the checkpoint shows."""
        kind = await find_kind(migration, ctx.client)
        checkpoint = migration.status.resource_version
        if self._updates_crds and not checkpoint:
            await definitions.note_start(migration, ctx)
        checkpoint = checkpoint or await Rewriter.checkpoint(kind, ctx.client)
        started = status.running(migration, ctx.now()).status
        await _report(ctx, migration, started.replace(resource_version=checkpoint))
        ctx.requeue_after(0)

    async def _advance(self, migration: StorageVersionMigration, ctx: Context) -> None:
        uid, backlog = self._backlogs.get(migration.key, ("", None))
        if backlog is None or uid != migration.uid:
            kind = await find_kind(migration, ctx.client)
            backlog = Backlog(kind, migration.status.resource_version)
            self._backlogs[migration.key] = migration.uid, backlog
        try:
            is_done = await backlog.advance(ctx.client, _MAX_PER_SYNC)
        except KubernetesError as error:
            code = error.code if isinstance(error, ApiError) else None
            if code in _FINAL_CODES:
                left = f"{backlog.progress} not yet migrated"
                raise NotMigratable(
                    f"{left}. migration encountered unhandled error: {error}"
                ) from None
            if code == 404:  # The resource may no longer be served in this version.
                del self._backlogs[migration.key]
            detail = f", {backlog.progress} objects not yet migrated; transient error: {error}"
            with suppress(KubernetesError):
                reported = status.running(migration, ctx.now(), detail[:_MAX_MESSAGE])
                await _report(ctx, migration, reported.status)
            raise
        if is_done:
            await self._end(migration, None, ctx)
        else:
            ctx.requeue_after(0)

    async def _end(
        self, migration: StorageVersionMigration, failure: str | None, ctx: Context
    ) -> None:
        await self._note_end(migration, failure is None, ctx)
        await _report(ctx, migration, status.ended(migration, failure, ctx.now()).status)

    async def _note_end(
        self, migration: StorageVersionMigration, succeeded: bool, ctx: Context
    ) -> None:
        if self._updates_crds:
            await definitions.note_end(migration, succeeded, ctx)
