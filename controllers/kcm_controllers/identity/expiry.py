"""Waiting for an object's time to come, and deleting it then."""

from datetime import datetime

from kcm_controllers.common.writes import delete_as_read
from pyinformer import Context
from pyinformer.api import Resource

# Timers run on the monotonic clock, and the wall clock may be set meanwhile.
_LONGEST_WAIT = 3600


def is_ahead(moment: datetime, ctx: Context) -> bool:
    """If the moment is still to come, the key is requeued for it."""
    if (left := (moment - ctx.now()).total_seconds()) > 0:
        ctx.requeue_after(min(left, _LONGEST_WAIT))
    return left > 0


async def delete_at(moment: datetime | None, obj: Resource, ctx: Context) -> None:
    """None is never. An object that has changed since it was read is spared, and judged anew."""
    if moment is not None and not obj.metadata.deletion_timestamp and not is_ahead(moment, ctx):
        await delete_as_read(ctx.client, obj)
