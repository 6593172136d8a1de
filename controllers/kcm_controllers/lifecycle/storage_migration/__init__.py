"""Has the server store every object of a resource again, in its current version and encryption."""

from kcm_controllers.lifecycle.storage_migration.controller import StorageMigrator

__all__ = ["StorageMigrator"]
