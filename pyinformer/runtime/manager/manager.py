"""The `Manager`, on which a program declares its controllers, tasks and webhooks."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from prometheus_client import CollectorRegistry

from pyinformer.api import CustomResource, Resource
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.kinds import same_kind
from pyinformer.client import Client
from pyinformer.runtime.checks import check_keywords, checked_kind, checked_name
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.controller.background.daemons import Daemon, DaemonFunction, DaemonOptions
from pyinformer.runtime.controller.background.tasks import BackgroundTask, TaskContext
from pyinformer.runtime.controller.context.context import Context
from pyinformer.runtime.controller.declaring.controller import (
    AddedController,
    Controller,
    ControllerOptions,
)
from pyinformer.runtime.controller.declaring.requirements import (
    DEFAULT_RESERVE_WORKERS,
    DEFAULT_WORKERS,
    TaskOptions,
)
from pyinformer.runtime.manager.election import LeaderElection
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.manager.running import RunningManager
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.spec import AddedTask, ManagerSpec
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.serving import Serving
from pyinformer.runtime.settings import HOME
from pyinformer.runtime.webhooks.admission import Admission, Webhook, WebhookOptions

P = ParamSpec("P")
T = TypeVar("T", bound=Resource)
V = TypeVar("V")
Source = TypeVar("Source", bound=CustomResource[Any, Any])
Target = TypeVar("Target", bound=CustomResource[Any, Any])

Reconcile = Callable[[T, Context], Awaitable[None]]
TaskFunction = Callable[[TaskContext], Awaitable[None]]
Validate = Callable[[T, Admission[T]], Awaitable[None]]
Mutate = Callable[[T, Admission[T]], Awaitable[T]]


class _FunctionController(Controller[T]):
    async def reconcile(self, obj: T, ctx: Context, /) -> None:
        """The program's function is put in the place of this, which saves a call."""


class _FunctionTask(BackgroundTask):
    function: TaskFunction

    async def run(self, ctx: TaskContext, /) -> None:
        await self.function(ctx)


def _check_async(function: object, what: str) -> None:
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"a {what} function is declared with `async def`")


def _name_of(function: Callable[..., object]) -> str:
    return function.__name__.strip("_").replace("_", "-")


def _with_parameters_of(
    source: Callable[P, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Shows type checkers and `help` the parameters that a constructor passes on to `source`."""

    def decorate(method: Any) -> Any:
        signature = inspect.signature(source)
        this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        method.__signature__ = signature.replace(parameters=[this, *signature.parameters.values()])
        return method

    return decorate


class Manager:
    """A set of controllers that share one informer per kind.

    Each controller starts as soon as its own caches have synced, so one that waits for a CRD holds
    up no other. It takes a name, and the keywords that the reference page on the manager lists.
    """

    @_with_parameters_of(ManagerSpec)
    def __init__(self, *args: Any, **options: Any) -> None:
        check_keywords(options, inspect.signature(ManagerSpec).parameters, "a manager")
        self.spec = ManagerSpec(*args, **options)
        """Internal: all that has been declared, for the commands and the test fixtures."""
        self.name = self.spec.name
        self._metrics = Metrics()
        self._running: RunningManager | None = None

    def _check_idle(self, what: str) -> None:
        if self._running is not None:
            raise RuntimeError(f"{what}s must be added before the manager runs")

    def _register(self, table: dict[str, V], what: str, name: str, value: V) -> None:
        self._check_idle(what)
        if name in table:
            raise ValueError(f"there is a {what} {name!r} already; pass name=")
        table[name] = value

    def add(
        self,
        controller: Controller[Any] | BackgroundTask,
        *,
        client: Client | None = None,
        workers: int | None = None,
        reserve_workers: int = DEFAULT_RESERVE_WORKERS,
    ) -> None:
        """Add a controller or a background task.

        Its requests go through `client` if given, though its caches' do not. `workers` overrides
        the number that a controller declares. While slow reconciles occupy all of those, up to
        `reserve_workers` more serve the namespaces that have none under way. A controller with
        a single worker gets no reserve, since it may count on reconciling one key at a time.
        """
        if reserve_workers < 0:
            raise ValueError("reserve_workers cannot be negative")
        if workers is not None and (isinstance(controller, BackgroundTask) or workers < 1):
            raise ValueError("workers is for a controller, and at least 1")
        if isinstance(controller, BackgroundTask):
            self._register(self.spec.tasks, "task", controller.name, AddedTask(controller, client))
            return
        workers = workers or controller.declaration.options.get("workers", DEFAULT_WORKERS)
        added = AddedController(controller, client, workers, reserve_workers)
        self._register(self.spec.controllers, "controller", controller.name, added)

    def controller(
        self, kind: type[T], *, name: str | None = None, **options: Unpack[ControllerOptions]
    ) -> Callable[[Reconcile[T]], Reconcile[T]]:
        """Make a controller of `async def reconcile(obj, ctx)`. The options are `Controller`'s.

        The name defaults to the kind in lower case. It is part of the field manager that
        `ctx.apply` uses, so keep it once objects exist.
        """

        def register(function: Reconcile[T]) -> Reconcile[T]:
            _check_async(function, "reconcile")
            chosen = name or checked_kind(kind).resource_type.kind.lower()
            controller = _FunctionController(kind, name=chosen, **options)
            controller.reconcile = function  # type: ignore[method-assign,assignment]
            self.add(controller)
            return function

        return register

    def task(
        self, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Callable[[TaskFunction], TaskFunction]:
        """Make a `BackgroundTask` of `async def work(ctx)`, by default named as the function."""

        def register(function: TaskFunction) -> TaskFunction:
            _check_async(function, "task")
            task = _FunctionTask(name=name or _name_of(function), **options)
            task.function = function
            self.add(task)
            return function

        return register

    def daemon(
        self, kind: type[T], *, name: str | None = None, **options: Unpack[DaemonOptions]
    ) -> Callable[[DaemonFunction[T]], DaemonFunction[T]]:
        """Run `async def work(obj, ctx)` for each object of `kind`, on the leader.

        It is cancelled when its object is being deleted, or when `needed(obj)` turns false. If it
        raises, it is restarted with backoff. If it returns or raises `PermanentError`, it starts
        again only when the object's spec changes, or for a kind with no generation, its contents.
        """

        def register(function: DaemonFunction[T]) -> DaemonFunction[T]:
            _check_async(function, "daemon")
            daemon = Daemon(kind, function, name or _name_of(function), options)
            self._register(self.spec.tasks, "task", daemon.name, AddedTask(daemon, None))
            return function

        return register

    def lifespan(self, function: Callable[[Client], AsyncIterator[V]]) -> Lifespan[V]:
        """Make shared state of an async generator that yields once. `.get()` gives its value.

        It opens before any controller, task or webhook starts, on a standby too, and closes after
        they have stopped. Several open in the order of their declaration.
        """
        self._check_idle("lifespan")
        self.spec.lifespans.append(lifespan := Lifespan(function))
        return lifespan

    def validating(
        self, kind: type[T], *, name: str | None = None, **options: Unpack[WebhookOptions]
    ) -> Callable[[Validate[T]], Validate[T]]:
        """Make a webhook of `async def check(obj, admission)`, which refuses by raising `Denied`.

        For a DELETE, `obj` is the stored object.
        """
        return lambda function: self._webhook(function, kind, name, False, options)

    def mutating(
        self, kind: type[T], *, name: str | None = None, **options: Unpack[WebhookOptions]
    ) -> Callable[[Mutate[T]], Mutate[T]]:
        """Make a webhook of `async def adjust(obj, admission)`, which returns what to store."""
        return lambda function: self._webhook(function, kind, name, True, options)

    def _webhook(
        self,
        function: Callable[[T, Admission[T]], Awaitable[V]],
        kind: type[T],
        name: str | None,
        mutates: bool,
        options: WebhookOptions,
    ) -> Callable[[T, Admission[T]], Awaitable[V]]:
        _check_async(function, "webhook")
        webhook = Webhook(name or _name_of(function), kind, function, mutates, **options)
        self._register(self.spec.webhooks, "webhook", webhook.name, webhook)
        return function

    def conversion(
        self, source: type[Source], target: type[Target]
    ) -> Callable[[Callable[[Source], Target]], Callable[[Source], Target]]:
        """Make a conversion webhook of `def convert(obj)`, which returns `obj` as a `target`.

        A version needs one function to the storage version and one back. The result gets the
        metadata of `obj`, and any section that it leaves out and both classes declare alike.
        What a version cannot hold is carried in annotations. The function runs several times for
        one object, so it must have no side effects.
        """
        mine, theirs = checked_kind(source).resource_type, checked_kind(target).resource_type
        if not same_kind(mine, theirs) or mine.version == theirs.version:
            raise ValueError(f"{mine} and {theirs} are not two versions of one kind")

        def register(function: Callable[[Source], Target]) -> Callable[[Source], Target]:
            self._check_idle("conversion")
            if inspect.iscoroutinefunction(function):
                raise TypeError("a conversion depends on its object alone; declare it with `def`")
            if (source, target) in self.spec.conversions:
                raise ValueError(f"there is a conversion from {mine} to {theirs} already")
            self.spec.conversions[source, target] = function
            return function

        return register

    def definitions(self) -> list[CustomResourceDefinition]:
        """The CRDs that are this manager's to install.

        One with conversions lacks its webhook's address, which the manifests and fixtures add.
        Raises `DefinitionError` while a kind is neither in `crds` nor `external`.
        """
        return self.spec.definitions()

    @asynccontextmanager
    async def running(
        self,
        client: Client | None = None,
        *,
        leader_election: LeaderElection | None = None,
        serving: Serving | None = None,
        sharding: Sharding | None = None,
    ) -> AsyncIterator[None]:
        """Run in the background for the length of the block, which may end in another task.

        Without a client, the manager connects as `Client.connect()` does. If it stops by itself,
        as on `LeadershipLost`, `problems` says so and the end of the block raises the error.
        """
        if self._running is not None:
            raise RuntimeError(f"the manager {self.name!r} is already running")
        if leader_election is not None and sharding is not None:
            raise ValueError("sharding takes the place of leader election; pass only one")
        stack = AsyncExitStack()
        self._running = RunningManager(self.spec, self._metrics, stack)
        try:
            async with stack:
                await self._running.open(client, leader_election or sharding, serving or Serving())
                yield
        finally:
            self._running = None

    async def run(
        self,
        client: Client | None = None,
        *,
        leader_election: LeaderElection | None = None,
        serving: Serving | None = None,
        sharding: Sharding | None = None,
    ) -> None:
        """Run until cancelled. Raises if one of the manager's tasks fails or the Lease is lost."""
        async with self.running(
            client, leader_election=leader_election, serving=serving, sharding=sharding
        ):
            assert self._running is not None
            await self._running.host.wait()

    @asynccontextmanager
    async def cluster(
        self, name: str, client: Client, *, timeout: float = 3
    ) -> AsyncIterator[None]:
        """Add another cluster for the length of the block, before the manager runs or meanwhile.

        The controllers with `each_cluster` run in it, and the others reach it through
        `ctx.clusters`. Nothing waits for it to answer. It is left out of `ctx.clusters` while its
        API server fails, or takes over `timeout` seconds for a health check.
        """
        if checked_name(name, "cluster") == HOME or name in self.spec.clusters:
            raise ValueError(f"there is a cluster {name!r} already")
        if not timeout > 0:
            raise ValueError("timeout must be a positive number of seconds")
        self.spec.clusters[name] = client, timeout
        try:
            if self._running is not None:
                await self._running.open_cluster(name)
            yield
        finally:
            try:
                if self._running is not None:
                    await self._running.close_cluster(name)
            finally:
                del self.spec.clusters[name]
                if self._running is not None:
                    self._running.note_cluster_removed(name)

    async def wait_for_sync(self, timeout: float | None = None) -> None:
        """Wait until every controller has started; with leader election, until the caches have
        synced. `SyncTimeout` says which caches lag, and why."""
        if self._running is None:
            raise RuntimeError("use this inside `async with manager.running():`")
        await self._running.wait_for_sync(timeout)

    def enqueue(self, controller: str, key: str) -> None:
        """Have the controller of that name reconcile `key`, for a cause outside the cluster.

        Call it on the event loop. While the manager is not running, or not the leader, it does
        nothing, since every object is reconciled at the start. With sharding, it reaches only the
        keys of this replica.
        """
        self.spec.check_controller(controller)
        if self._running is not None:
            self._running.enqueue(controller, key, "the program")

    def problems(self) -> list[str]:
        """What /readyz shows, such as each cache that is not following the server."""
        return ["not running"] if self._running is None else self._running.problems()

    async def explain(
        self, kind: str, name: str, *, namespace: str | None = None, cluster: str = HOME
    ) -> list[dict[str, Any]]:
        """What `pyinformer explain` prints, ready for JSON. `kind` is written as for kubectl."""
        if self._running is None:
            return []
        return await self._running.explain(kind, name, namespace, cluster)

    @property
    def caches(self) -> Caches:
        """The stores of every declared kind, for a web route or a webhook. A standby has them too.

        Reading one that has not synced raises `RuntimeError`, so await `wait_for_sync` first.
        """
        if self._running is None or self._running.caches is None:
            raise RuntimeError(f"the manager {self.name!r} has caches only while it runs")
        return self._running.caches

    @property
    def is_leader(self) -> bool:
        """Whether it holds the Lease, or is running without leader election.

        Of a sharded manager's replicas, the leader is the one that runs the background tasks.
        """
        return self._running is not None and self._running.is_leader

    @property
    def shards(self) -> frozenset[int]:
        """The shards that this replica holds. There are none without sharding."""
        return frozenset() if self._running is None else self._running.leadership.shards

    @property
    def is_healthy(self) -> bool:
        """What /healthz shows. It may be read from any thread, even while the loop is blocked."""
        return (running := self._running) is None or not running.health_problems()

    @property
    def addresses(self) -> Mapping[str, str]:
        """The `host:port` that each of "health", "trace" and "webhooks" is being served on."""
        return {} if self._running is None else dict(self._running.addresses)

    @property
    def metrics(self) -> CollectorRegistry:
        """The manager's own metrics, for an application that serves them itself."""
        return self._metrics.registry
