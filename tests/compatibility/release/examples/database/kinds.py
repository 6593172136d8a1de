"""The Database kind in its two versions, and the conversions between them."""

from collections.abc import Sequence
from typing import Annotated

from pyinformer import CustomResource, Model
from pyinformer.api import EMPTY, Column, Quantity, Schema
from pyinformer.api.meta.v1 import Condition

GROUP = "postgres.example.com"

Image = Annotated[str, Schema(description="The official postgres image, or one like it.")]
Name = Annotated[str, Schema(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
Days = Annotated[int, Schema(minimum=1, maximum=3650)]


class Storage(Model):
    """The volume for the data. The volume for backups has the same size and class."""

    size: Quantity = Quantity("1Gi")
    class_name: Name | None = None


class Backup(Model):
    """Dumps of all databases: on a schedule, and once more before the Database is deleted."""

    enabled: bool = False
    schedule: str = "0 3 * * *"
    keep_days: Days = 7


class DatabaseSpec(Model):
    """One PostgreSQL server."""

    image: Image = "postgres:17"
    storage: Storage = EMPTY
    backup: Backup = EMPTY
    config_map: Annotated[Name | None, Schema(description="It holds postgresql.conf.")] = None
    tls_secret: Annotated[Name | None, Schema(description="It holds tls.crt and tls.key.")] = None
    evictable: Annotated[bool, Schema(description="Whether a drain may stop the server.")] = False


class DatabaseStatus(Model):
    host: str = ""
    password_secret: str = ""
    conditions: Sequence[Condition] = EMPTY


class Database(
    CustomResource[DatabaseSpec, DatabaseStatus],
    group=GROUP,
    version="v1",
    storage=True,
    columns=[
        Column("Image", ".spec.image"),
        Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        Column("Healthy", '.status.conditions[?(@.type=="Healthy")].status'),
    ],
): ...


class AlphaSpec(Model):
    """One PostgreSQL server. Version v1 groups these fields."""

    image: Image = "postgres:17"
    disk_size: Quantity = Quantity("1Gi")
    disk_class: Name | None = None
    backups: bool = False
    backup_schedule: str = "0 3 * * *"
    backup_days: Days = 7
    config: Name | None = None
    certificate: Name | None = None
    evictable: bool = False


class AlphaDatabase(
    CustomResource[AlphaSpec, DatabaseStatus], group=GROUP, version="v1alpha1", kind="Database"
): ...


def upgrade(old: AlphaDatabase) -> Database:
    spec = old.spec
    backup = Backup(enabled=spec.backups, schedule=spec.backup_schedule, keep_days=spec.backup_days)
    return Database(
        spec=DatabaseSpec(
            image=spec.image,
            storage=Storage(size=spec.disk_size, class_name=spec.disk_class),
            backup=backup,
            config_map=spec.config,
            tls_secret=spec.certificate,
            evictable=spec.evictable,
        )
    )


def downgrade(new: Database) -> AlphaDatabase:
    spec = new.spec
    return AlphaDatabase(
        spec=AlphaSpec(
            image=spec.image,
            disk_size=spec.storage.size,
            disk_class=spec.storage.class_name,
            backups=spec.backup.enabled,
            backup_schedule=spec.backup.schedule,
            backup_days=spec.backup.keep_days,
            config=spec.config_map,
            certificate=spec.tls_secret,
            evictable=spec.evictable,
        )
    )
