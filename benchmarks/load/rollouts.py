"""The work: Deployments are created, rolled to a new image, and deleted."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

import anyio

from pyinformer import Client, SharedInformerFactory
from pyinformer.api import Quantity
from pyinformer.api.apps.v1 import Deployment, DeploymentSpec, ReplicaSet
from pyinformer.api.core.v1 import (
    Container,
    ContainerPort,
    Pod,
    PodSpec,
    PodTemplateSpec,
    ResourceRequirements,
)
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta

NAMESPACE = "default"
REPLICAS = 10
_SENDERS = 8


def _deployment(name: str, image: str) -> Deployment:
    labels = {"app": name}
    container = Container(
        name="web",
        image=image,
        ports=[ContainerPort(name="http", container_port=8080)],
        resources=ResourceRequirements(requests={"cpu": Quantity("10m")}),
    )
    return Deployment(
        metadata=ObjectMeta(name=name, namespace=NAMESPACE),
        spec=DeploymentSpec(
            replicas=REPLICAS,
            selector=LabelSelector(match_labels=labels),
            template=PodTemplateSpec(
                metadata=ObjectMeta(labels=labels), spec=PodSpec(containers=[container])
            ),
        ),
    )


def _is_complete(deployment: Deployment | None) -> bool:
    if deployment is None:
        return False
    status = deployment.status
    return (
        status.observed_generation == deployment.metadata.generation
        and status.replicas == status.updated_replicas == status.available_replicas == REPLICAS
    )


class Rollouts:
    """Each step returns once the cluster shows all that it asked for, and so checks the work."""

    def __init__(self, client: Client, informers: SharedInformerFactory, count: int) -> None:
        self._client = client
        self._names = [f"web-{number}" for number in range(count)]
        self._deployments = informers.informer(Deployment)

    async def _for_each(self, step: Callable[[str], Awaitable[object]]) -> None:
        async def send(names: Iterator[str]) -> None:
            for name in names:
                await step(name)

        names = iter(self._names)
        async with anyio.create_task_group() as group:
            for _ in range(_SENDERS):
                group.start_soon(send, names)

    async def roll_to(self, image: str) -> None:
        applied = []

        async def apply(name: str) -> None:
            applied.append(await self._client.apply(_deployment(name, image), field_manager="load"))

        await self._for_each(apply)
        for each in applied:
            await self._deployments.wait_for_version(each.resource_version)
            await self._deployments.wait_for(each.key, _is_complete)

    async def running_images(self) -> list[str]:
        """One for each pod that is not on its way out."""
        pods = await self._client.list(Pod, namespace=NAMESPACE)
        return [p.spec.containers[0].image for p in pods if not p.metadata.deletion_timestamp]

    async def delete(self) -> None:
        await self._for_each(
            lambda name: self._client.delete(Deployment, name, namespace=NAMESPACE)
        )
        for kind in ReplicaSet, Pod:
            while await anext(self._client.pages(kind, namespace=NAMESPACE, page_size=1)):
                await asyncio.sleep(0.25)
