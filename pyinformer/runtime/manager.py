"""Running controllers together, over shared caches."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, Unpack

import anyio

from pyinformer.api import Resource
from pyinformer.cache import InformerStopped, SharedInformerFactory, SyncTimeout
from pyinformer.cache.tasks import TaskHost
from pyinformer.client import Client
from pyinformer.runtime.context import Context
from pyinformer.runtime.controller import Controller, Options, checked_name
from pyinformer.runtime.events import utc_now
from pyinformer.runtime.runner import Runner

log = logging.getLogger("pyinformer.runtime")

T = TypeVar("T", bound=Resource)

Reconcile = Callable[[T, Context], Awaitable[None]]


class _FunctionController(Controller[T]):
    function: Reconcile[T]

    async def reconcile(self, obj: T, ctx: Context, /) -> None:
        await self.function(obj, ctx)


class Manager:
    """A set of controllers that share one informer per kind.

    Each controller starts as soon as its own caches have synced, so one that waits for a CRD holds
    up no other. With `resync`, every object is reconciled again that often, in seconds.
    `hold_timeout` limits how long a key waits for the caches to show its writes.
    `shutdown_timeout` is how long reconciles that are under way get to finish. `gc_freeze` is
    `SharedInformerFactory`'s.
    """

    def __init__(
        self,
        name: str,
        *,
        clock: Callable[[], datetime] = utc_now,
        resync: float | None = None,
        hold_timeout: float = 300,
        shutdown_timeout: float = 10,
        gc_freeze: bool = False,
    ) -> None:
        for option, seconds in ("resync", resync), ("hold_timeout", hold_timeout):
            if seconds is not None and not seconds > 0:
                raise ValueError(f"{option} must be a positive number of seconds")
        self.name = checked_name(name, "manager")
        self._clock = clock
        self._resync = resync
        self._hold_timeout = hold_timeout
        self._shutdown_timeout = shutdown_timeout
        self._gc_freeze = gc_freeze
        self._controllers: dict[str, tuple[Controller[Any], Client | None]] = {}
        self._running: tuple[SharedInformerFactory, TaskHost, dict[str, Runner]] | None = None

    def add(self, controller: Controller[Any], *, client: Client | None = None) -> None:
        """With `client`, the controller's own requests go through it; the caches' do not."""
        if self._running is not None:
            raise RuntimeError("controllers must be added before the manager runs")
        if controller.name in self._controllers:
            raise ValueError(f"there is a controller {controller.name!r} already; pass name=")
        self._controllers[controller.name] = controller, client

    def controller(
        self, kind: type[T], *, name: str | None = None, **options: Unpack[Options]
    ) -> Callable[[Reconcile[T]], Reconcile[T]]:
        """Make a controller of `async def reconcile(obj, ctx)`. The options are `Controller`'s.

        The name defaults to the kind in lower case. It is part of the field manager that
        `ctx.apply` uses, so keep it once objects exist.
        """

        def register(function: Reconcile[T]) -> Reconcile[T]:
            if not inspect.iscoroutinefunction(function):
                raise TypeError("a reconcile function is declared with `async def`")
            chosen = name or kind.resource_type.kind.lower()
            controller = _FunctionController(kind, name=chosen, **options)
            controller.function = function
            self.add(controller)
            return function

        return register

    @asynccontextmanager
    async def running(self, client: Client | None = None) -> AsyncIterator[None]:
        """Run in the background for the length of the block, which may end in another task.

        Without a client, the manager connects as `Client.connect()` does.
        """
        if self._running is not None:
            raise RuntimeError(f"the manager {self.name!r} is already running")
        async with AsyncExitStack() as stack:
            if client is None:
                client = await stack.enter_async_context(Client.connect(user_agent=self.name))
            factory = SharedInformerFactory(client, gc_freeze=self._gc_freeze)
            await stack.enter_async_context(factory)
            host = await stack.enter_async_context(TaskHost(f"the manager {self.name!r}"))
            host.spawn(factory._host.wait, "the informers")
            runners = {
                controller.name: Runner(
                    controller,
                    own_client or client.derive(),
                    factory,
                    field_manager=f"{self.name}/{controller.name}",
                    clock=self._clock,
                    resync=self._resync,
                    hold_timeout=self._hold_timeout,
                )
                for controller, own_client in self._controllers.values()
            }
            for name, runner in runners.items():
                host.spawn(partial(runner.start, host), f"the start of {name}")
            self._running = factory, host, runners
            try:
                yield
            finally:
                self._running = None
                await self._wind_down(list(runners.values()))

    async def _wind_down(self, runners: list[Runner]) -> None:
        for runner in runners:
            runner.stop()
        with anyio.move_on_after(self._shutdown_timeout, shield=True) as patience:
            for runner in runners:
                await runner.finish()
        if patience.cancelled_caught:
            log.warning("cancelling work that took over %g s to finish", self._shutdown_timeout)

    async def run(self, client: Client | None = None) -> None:
        """Run until cancelled. Raises if one of the manager's own tasks fails."""
        async with self.running(client):
            assert self._running is not None
            await self._running[1].wait()

    async def wait_for_sync(self, timeout: float | None = None) -> None:
        """Wait until every controller has started. `SyncTimeout` says which caches lag, and why."""
        if self._running is None:
            raise RuntimeError("use this inside `async with manager.running():`")
        factory, host, runners = self._running
        try:
            async with asyncio.timeout(timeout):
                for runner in runners.values():
                    await runner.start_is_over.wait()
                    if not runner.has_started:
                        await host.wait()
                        raise InformerStopped(f"the manager {self.name!r} has stopped")
        except TimeoutError:
            reasons = "; ".join(factory.problems()) or "the handlers are catching up"
            raise SyncTimeout(f"not synced after {timeout:g} s: {reasons}") from None

    def enqueue(self, controller: str, key: str) -> None:
        """Have the controller of that name reconcile `key`, for a cause outside the cluster.

        Call it on the event loop. While the manager is not running it does nothing, since every
        object is reconciled at the start.
        """
        if controller not in self._controllers:
            raise LookupError(f"the manager {self.name!r} has no controller {controller!r}")
        if self._running is not None:
            self._running[2][controller].queue.add(key)

    def problems(self) -> list[str]:
        """A line for each cache that is not following the server; empty when all is well."""
        return ["not running"] if self._running is None else self._running[0].problems()
