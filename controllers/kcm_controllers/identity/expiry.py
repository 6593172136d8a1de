"""Deletes an object at a given time, for the cleaners of bootstrap tokens and of CSRs."""

from datetime import datetime

from kcm_controllers.common.writes import delete_as_read
from pyinformer import Context
from pyinformer.api import Resource

# Waits are capped because timers use the monotonic clock, and the wall clock may be reset.
_MAX_WAIT = 3600


def requeue_if_future(moment: datetime, ctx: Context) -> bool:
    """Returns whether `moment` is in the future, and if so requeues the key for that time."""
    if (left := (moment - ctx.now()).total_seconds()) > 0:
        ctx.requeue_after(min(left, _MAX_WAIT))
    return left > 0


async def delete_at(moment: datetime | None, obj: Resource, ctx: Context) -> None:
    """Deletes `obj` once `moment` has passed, unless it has changed since. None means never."""
    if (
        moment is not None
        and not obj.metadata.deletion_timestamp
        and not requeue_if_future(moment, ctx)
    ):
        await delete_as_read(ctx.client, obj)
