"""The webhook that refuses a Database which could not work, or a change that its data forbids."""

import re

from database.kinds import Database
from pyinformer.api import equivalent
from pyinformer.runtime import Admission, Denied


def major_version(image: str) -> str | None:
    """Returns "17" for postgres:17.2-bookworm, and None if the tag names no version."""
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    found = re.match(r"\d+", tag)
    return found[0] if found else None


async def validate(db: Database, admission: Admission[Database]) -> None:
    # The name becomes a Service's, and part of a CronJob's, which may have 52 characters.
    if not re.fullmatch(r"[a-z][-a-z0-9]{0,44}", db.name):
        raise Denied("the name must start with a letter, and have no dot and at most 45 characters")
    if (major := major_version(db.spec.image)) is None:
        raise Denied(
            "the image's tag must start with PostgreSQL's major version, as in postgres:17"
        )
    if db.spec.storage.size.value <= 0:
        raise Denied("the storage size must be above zero")
    if (old := admission.old) is None:
        return
    if major != (old_major := major_version(old.spec.image)):
        raise Denied(
            f"PostgreSQL {major} cannot read the data of {old_major}; restore a dump instead"
        )
    if not equivalent(db.spec.storage, old.spec.storage):
        raise Denied("the storage cannot change; to grow a volume, edit its PersistentVolumeClaim")
    if old.spec.backup.enabled and not db.spec.backup.enabled:
        admission.warn("deleting this Database will now delete its data without a final backup")
