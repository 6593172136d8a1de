"""A CRD's `StorageMigrating` condition, and trimming its `storedVersions` after a migration."""

from pyinformer import Context
from pyinformer.api import find_condition
from pyinformer.api.apiextensions.v1 import (
    CustomResourceDefinition,
    CustomResourceDefinitionCondition,
    CustomResourceDefinitionStatus,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storagemigration.v1 import StorageVersionMigration

_TYPE = "StorageMigrating"


def _is_running(migration: StorageVersionMigration) -> str:
    return f"Migration {migration.name} is running"


async def _read(
    migration: StorageVersionMigration, ctx: Context
) -> CustomResourceDefinition | None:
    """The role may list every kind, but only newer ones may get a CRD."""
    target = migration.spec.resource
    named = {"metadata.name": f"{target.resource}.{target.group}"}
    return next(iter(await ctx.client.list(CustomResourceDefinition, field_selector=named)), None)


async def _write(
    crd: CustomResourceDefinition,
    why: tuple[bool, str, str],
    ctx: Context,
    stored_versions: list[str] | None = None,
) -> None:
    is_true, reason, message = why
    condition = CustomResourceDefinitionCondition(
        type=_TYPE,
        status=str(is_true),
        reason=reason,
        message=message,
        observed_generation=crd.metadata.generation,
        last_transition_time=ctx.now(),
    )
    applied = CustomResourceDefinition(
        metadata=ObjectMeta(name=crd.name, resource_version=crd.resource_version),
        # An apply that left the versions out would remove those that the last one set.
        status=CustomResourceDefinitionStatus(
            conditions=[condition], stored_versions=stored_versions or crd.status.stored_versions
        ),
    )
    await ctx.client.apply(
        applied, field_manager="migration-runner-controller", force=True, subresource="status"
    )


async def note_start(migration: StorageVersionMigration, ctx: Context) -> None:
    if crd := await _read(migration, ctx):
        await _write(crd, (True, "MigrationRunning", _is_running(migration)), ctx)


async def note_end(migration: StorageVersionMigration, succeeded: bool, ctx: Context) -> None:
    """Trims the versions only if the migration succeeded, and the CRD is as it was at its start."""
    crd = await _read(migration, ctx)
    started = find_condition(crd.status.conditions, _TYPE) if crd else None
    if crd is None or started is None or started.message != _is_running(migration):
        return
    if not succeeded:
        await _write(crd, (False, "MigrationFailed", "The migration has failed"), ctx)
        return
    if started.observed_generation == crd.metadata.generation:
        versions = [each.name for each in crd.spec.versions if each.storage]
        outcome = "and the stored versions have been updated"
    else:
        versions = None
        outcome = "but the stored versions have not been updated due to a generation mismatch"
    why = False, "MigrationSucceeded", f"The migration has succeeded {outcome}"
    await _write(crd, why, ctx, versions)
