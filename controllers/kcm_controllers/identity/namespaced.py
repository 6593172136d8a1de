"""Creating what every namespace should have."""

from kcm_controllers.common.writes import namespace_is_terminating
from pyinformer import Context
from pyinformer.api import Resource
from pyinformer.client import AlreadyExists, Forbidden, NotFound


async def create_unless_doomed(ctx: Context, obj: Resource) -> None:
    """It is no failure that the object has appeared meanwhile, or that its namespace is going."""
    try:
        await ctx.client.create(obj)
    except (AlreadyExists, NotFound):
        pass
    except Forbidden as error:
        if not namespace_is_terminating(error):
            raise
