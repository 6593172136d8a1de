"""Creating and deleting an owner's pods, and recording the Events for those writes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import TypeVar

from kcm_controllers.common.writes import delete, namespace_is_terminating
from pyinformer import Context
from pyinformer.api import Resource, with_owner
from pyinformer.api.core.v1 import Pod, PodTemplateSpec
from pyinformer.client import KubernetesError
from pyinformer.runtime import Pacer

T = TypeVar("T")

# A template's metadata may contain these fields, but its pods do not inherit them.
_NOT_INHERITED = dict.fromkeys(
    [
        "name",
        "namespace",
        "selfLink",
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "ownerReferences",
        "managedFields",
    ]
)


def pod_from_template(template: PodTemplateSpec, owner: Resource) -> Pod:
    metadata = template.metadata.merge({**_NOT_INHERITED, "generateName": f"{owner.name}-"})
    return with_owner(Pod(metadata=metadata, spec=template.spec), owner)


async def all_at_once(writes: Iterable[Callable[[], Awaitable[None]]]) -> KubernetesError | None:
    """Runs the writes concurrently, and returns the first error.

    An error does not cancel the other writes, so none is left with an unknown outcome.
    """
    errors, pacer = [], Pacer()

    async def attempt(write: Callable[[], Awaitable[None]]) -> None:
        # Yielding keeps hundreds of writes from being encoded in one turn of the loop.
        if pacer.due():
            await pacer.pause()
        try:
            await write()
        except KubernetesError as error:
            errors.append(error)

    match list(writes):
        case [only]:  # A single write, as is usual in a rollout, needs no task.
            await attempt(only)
        case several:
            async with asyncio.TaskGroup() as group:  # Its tasks cost far less than anyio's.
                for write in several:
                    group.create_task(attempt(write))
    return errors[0] if errors else None


def slow_start(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Yields batches of 1, 2, 4 and so on, so that few requests are wasted if all would fail.

    An item is taken from `items` only when its batch is read. The caller must exhaust each batch.
    """
    remaining, size = iter(items), 1
    for first in remaining:
        yield chain([first], islice(remaining, size - 1))
        size *= 2


async def write_batch(writes: Iterable[Callable[[], Awaitable[None]]]) -> bool:
    """Runs the writes concurrently, and returns True if all of them succeeded.

    The first error is raised, unless it says that the namespace is terminating: then the result is
    False.
    """
    error = await all_at_once(writes)
    if error and not namespace_is_terminating(error):
        raise error
    return error is None


async def create_pods(ctx: Context, owner: Resource, pod: Pod, count: int) -> None:
    await create_each(ctx, owner, repeat(pod, count))


async def create_each(
    ctx: Context, owner: Resource, pods: Iterable[Pod], count: Callable[[bool], None] | None = None
) -> None:
    """Creates pods in slow-start batches, and stops after the first batch with an error.

    `pods` may be lazy, in which case the pods of later batches are never built. `count` is told
    whether each request succeeded.
    """

    async def create(pod: Pod) -> None:
        try:
            created = await ctx.client.create(pod)
        except KubernetesError as error:
            if not namespace_is_terminating(error):
                ctx.event(owner, "FailedCreate", f"Error creating: {error}", warning=True)
                if count:
                    count(False)
            raise
        if count:
            count(True)
        ctx.event(owner, "SuccessfulCreate", f"Created pod: {created.name}")

    for batch in slow_start(pods):
        if not await write_batch([partial(create, pod) async for pod in Pacer().each(batch)]):
            return


async def delete_pods(ctx: Context, owner: Resource, pods: Iterable[Pod]) -> None:
    async def delete_pod(pod: Pod) -> None:
        try:
            if await delete(ctx.client, pod):
                ctx.event(owner, "SuccessfulDelete", f"Deleted pod: {pod.name}")
        except KubernetesError as error:
            ctx.event(owner, "FailedDelete", f"Error deleting: {error}", warning=True)
            raise

    if error := await all_at_once(partial(delete_pod, pod) for pod in pods):
        raise error
