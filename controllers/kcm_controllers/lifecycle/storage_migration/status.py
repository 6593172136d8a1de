"""A StorageVersionMigration's conditions, with the Go binary's reasons and messages."""

from datetime import datetime

from pyinformer.api import find_condition, set_condition
from pyinformer.api.meta.v1 import Condition
from pyinformer.api.storagemigration.v1 import StorageVersionMigration


def holds(migration: StorageVersionMigration, type: str) -> bool:
    found = find_condition(migration.status.conditions, type)
    return found is not None and found.status == "True"


def has_ended(migration: StorageVersionMigration) -> bool:
    return holds(migration, "Succeeded") or holds(migration, "Failed")


def _with(
    migration: StorageVersionMigration, type: str, why: tuple[bool, str, str], now: datetime
) -> StorageVersionMigration:
    is_true, reason, message = why
    condition = Condition(type=type, status=str(is_true), reason=reason, message=message)
    conditions = set_condition(migration.status.conditions, condition, now)
    if migration.resource_type.version == "v1alpha1":  # Its conditions have another field for time.
        when = {"lastTransitionTime": None, "lastUpdateTime": now.replace(microsecond=0)}
        conditions = tuple(c.merge(when) if c.type == type else c for c in conditions)
    return migration.replace(status=migration.status.replace(conditions=conditions))


def running(
    migration: StorageVersionMigration, now: datetime, detail: str = ""
) -> StorageVersionMigration:
    is_v1 = migration.resource_type.version == "v1"
    reason = "MigrationRunning" if is_v1 else "StorageVersionMigrationInProgress"
    return _with(migration, "Running", (True, reason, f"The migration is running{detail}"), now)


def stopped(migration: StorageVersionMigration, now: datetime) -> StorageVersionMigration:
    return _with(migration, "Running", (False, "MigrationCompleted", "Migration completed"), now)


def ended(
    migration: StorageVersionMigration, failure: str | None, now: datetime
) -> StorageVersionMigration:
    type = "Succeeded" if failure is None else "Failed"
    why = True, f"StorageVersionMigration{type}", failure or "Migration completed"
    return _with(stopped(migration, now), type, why, now)
