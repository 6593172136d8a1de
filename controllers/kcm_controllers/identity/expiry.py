"""Deleting an object when its time has come."""

from contextlib import suppress
from datetime import datetime

from pyinformer import Context
from pyinformer.api import Resource
from pyinformer.client import NotFound

# Timers run on the monotonic clock, and the wall clock may be set meanwhile.
_LONGEST_WAIT = 3600


async def delete_at(moment: datetime | None, obj: Resource, ctx: Context) -> None:
    """None is never. An object that has changed since it was read is spared, and judged anew."""
    if moment is None or obj.metadata.deletion_timestamp:
        return
    if (left := (moment - ctx.now()).total_seconds()) > 0:
        ctx.requeue_after(min(left, _LONGEST_WAIT))
        return
    with suppress(NotFound):
        await ctx.client.delete(
            type(obj),
            obj.name,
            namespace=obj.namespace,
            uid=obj.uid,
            resource_version=obj.resource_version,
        )
