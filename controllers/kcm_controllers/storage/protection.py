"""The base of the protection controllers, whose finalizer keeps an object while it is in use."""

from abc import abstractmethod
from typing import ClassVar, TypeVar

from kcm_controllers.common.writes import unless_gone
from pyinformer import Context, Controller
from pyinformer.api import Resource

T = TypeVar("T", bound=Resource)


async def put_finalizers(obj: T, finalizers: list[str], ctx: Context) -> None:
    """Writes the finalizers with an update, because the default roles do not allow a patch."""
    with unless_gone(obj):
        await ctx.client.replace(obj.replace(metadata=obj.metadata.replace(finalizers=finalizers)))


def is_being_deleted(obj: Resource | None) -> bool:
    return obj is not None and obj.metadata.deletion_timestamp is not None


class ProtectionController(Controller[T]):
    finalizer: ClassVar[str]

    @abstractmethod
    async def is_in_use(self, obj: T, ctx: Context) -> bool: ...

    async def reconcile(self, obj: T, ctx: Context) -> None:
        others = [name for name in obj.metadata.finalizers if name != self.finalizer]
        is_protected = self.finalizer in obj.metadata.finalizers
        if not is_being_deleted(obj):
            if not is_protected:
                await put_finalizers(obj, [*others, self.finalizer], ctx)
        elif is_protected and not await self.is_in_use(obj, ctx):
            await put_finalizers(obj, others, ctx)
