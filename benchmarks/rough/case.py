"""What a case consists of, and what it is given to work with."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from time import monotonic
from typing import Any, TypeVar

from pyinformer import Client
from pyinformer.api import Resource
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import Namespace, Pod, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists
from pyinformer.testing import ControlPlane, eventually

T = TypeVar("T", bound=Resource)

PATIENCE = 120
"""The seconds after which a wait for the manager counts as failed."""
_CONCURRENT_CREATES = 8


def unique_name() -> str:
    return f"n{uuid.uuid4().hex[:10]}"


def pod_template(app: str, **spec: Any) -> dict[str, Any]:
    containers = [{"name": "app", "image": "app:1"}]
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **spec}}


@dataclass
class Scene:
    """One namespace of a cluster that has no scheduler, no nodes and no kubelets."""

    plane: ControlPlane
    client: Client
    namespace: str
    scale: float
    stack: AsyncExitStack
    """What is entered here, such as a webhook, lasts until the manager has stopped."""
    timings: dict[str, float] = field(default_factory=dict)

    async def open(self) -> None:
        await self.client.create(Namespace(metadata=ObjectMeta(name=self.namespace)))
        with suppress(AlreadyExists):  # A running manager may be quicker.
            await self.create(ServiceAccount, "default")

    def sized(self, count: int) -> int:
        """A number of objects, which the tests scale down."""
        return max(1, round(count * self.scale))

    async def create(self, kind: type[T], name: str, /, **members: Any) -> T:
        """Members are in wire form. A `status` is written to its subresource afterwards."""
        status = members.pop("status", None)
        metadata = {"name": name, **members.pop("metadata", {})}
        if kind.resource_type.namespaced is not False:
            metadata.setdefault("namespace", self.namespace)
        obj = await self.client.create(kind.from_dict({"metadata": metadata, **members}))
        if status is None:
            return obj
        return await self.client.patch(
            kind, name, {"status": status}, namespace=obj.namespace, subresource="status"
        )

    async def each(self, work: Iterable[Awaitable[object]]) -> None:
        """Awaits the items of a generator, eight at a time."""
        remaining = iter(work)

        async def worker() -> None:
            for item in remaining:
                await item

        await asyncio.gather(*(worker() for _ in range(_CONCURRENT_CREATES)))

    async def until(self, check: Callable[[], Awaitable[object]]) -> None:
        await eventually(check, PATIENCE)

    @asynccontextmanager
    async def timed(self, figure: str) -> AsyncIterator[None]:
        """Reports the seconds that the block takes. `Case.limits` may bound them."""
        began = monotonic()
        yield
        self.timings[figure] = monotonic() - began


Step = Callable[[Scene], Awaitable[None]]


async def deployment_gets_its_pod(scene: Scene) -> None:
    name = unique_name()
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name)}
    await scene.create(Deployment, name, spec=spec)
    await scene.until(
        lambda: scene.client.list(Pod, namespace=scene.namespace, selector={"app": name})
    )


@dataclass(frozen=True)
class Case:
    """One tenant's doings, beside a bystander in another namespace."""

    name: str
    _: KW_ONLY
    prepare: Step | None = None
    """Runs before the manager starts."""
    provoke: Step | None = None
    """Runs once the manager has served the bystander for the first time."""
    bystander: Step = deployment_gets_its_pod
    """Asks for something new and returns when it is served. It runs again and again."""
    seconds: float = 10
    """The least time for which the manager is watched."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """The most seconds that kcm may take for each `Scene.timed` figure."""
    flags: Sequence[str] = ()
    kcm_flags: Sequence[str] = ()
    """These turn on what the Go binary of 1.34 lacks."""
    server_flags: Sequence[str] = ()
    in_tests: bool = True
    """The tests run all such cases of an area at once, on one cluster and at a tenth the scale."""
