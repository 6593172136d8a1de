"""Creating and deleting an owner's pods, with the Events that go with that."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import islice, repeat

import anyio

from kcm_controllers.refusals import namespace_is_terminating
from pyinformer import Context
from pyinformer.api import Resource, with_owner
from pyinformer.api.core.v1 import Pod, PodTemplateSpec
from pyinformer.client import Conflict, KubernetesError, NotFound

# A template's metadata may hold these too, but they do not pass to its pods.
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
    """Lets every write end, so that none has an unknown outcome, and returns the first error."""
    errors = []

    async def attempt(write: Callable[[], Awaitable[None]]) -> None:
        try:
            await write()
        except KubernetesError as error:
            errors.append(error)

    match list(writes):
        case [only]:  # The commonest case, in a rollout, needs no task.
            await attempt(only)
        case several:
            async with anyio.create_task_group() as group:
                for write in several:
                    group.start_soon(attempt, write)
    return errors[0] if errors else None


async def slow_start(writes: Iterable[Callable[[], Awaitable[None]]]) -> bool:
    """Write in batches of 1, 2, 4 and so on, so that what is refused is not asked often.

    The first batch with an error is the last. That error is raised, unless it says that the
    namespace is being deleted, which gives False.
    """
    remaining, size = iter(writes), 1
    while batch := list(islice(remaining, size)):
        if error := await all_at_once(batch):
            if namespace_is_terminating(error):
                return False
            raise error
        size *= 2
    return True


async def create_pods(ctx: Context, owner: Resource, pod: Pod, count: int) -> None:
    await create_each(ctx, owner, repeat(pod, count))


async def create_each(ctx: Context, owner: Resource, pods: Iterable[Pod]) -> None:
    async def create(pod: Pod) -> None:
        try:
            created = await ctx.client.create(pod)
        except KubernetesError as error:
            if not namespace_is_terminating(error):
                ctx.event(owner, "FailedCreate", f"Error creating: {error}", warning=True)
            raise
        ctx.event(owner, "SuccessfulCreate", f"Created pod: {created.name}")

    await slow_start(partial(create, pod) for pod in pods)


async def delete_pods(ctx: Context, owner: Resource, pods: Iterable[Pod]) -> None:
    async def delete(pod: Pod) -> None:
        try:
            await ctx.client.delete(Pod, pod.name, namespace=pod.namespace, uid=pod.uid)
        except (NotFound, Conflict):
            return
        except KubernetesError as error:
            ctx.event(owner, "FailedDelete", f"Error deleting: {error}", warning=True)
            raise
        ctx.event(owner, "SuccessfulDelete", f"Deleted pod: {pod.name}")

    if error := await all_at_once(partial(delete, pod) for pod in pods):
        raise error
