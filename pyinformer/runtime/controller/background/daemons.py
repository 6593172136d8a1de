"""Daemons: one long-running task for each object of a kind."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, overload

import anyio

from pyinformer._async.backoff import jitter
from pyinformer._async.task_host import no_stray_cancellation
from pyinformer._async.thread_calls import ThreadCalls, current_calls
from pyinformer.api import Model, Resource, Unstructured
from pyinformer.api.internal import same_content
from pyinformer.api.kinds import TakesStatus
from pyinformer.client import Client, Conflict, retry_on_conflict
from pyinformer.runtime.checks import check_keywords, checked_name
from pyinformer.runtime.cluster.cache_gates import Trusted
from pyinformer.runtime.cluster.gates import Permit
from pyinformer.runtime.controller.background.tasks import Enqueue
from pyinformer.runtime.controller.context.context import BaseContext, new_context
from pyinformer.runtime.controller.context.status import with_status, write_status
from pyinformer.runtime.controller.declaring.requirements import Requirements, TaskOptions
from pyinformer.runtime.controller.failures import FailurePolicy
from pyinformer.runtime.controller.runner import Runner, for_keys_under
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.controller.write_log import WriteLog
from pyinformer.runtime.observe.logs import working_on
from pyinformer.workqueue import ExponentialRateLimiter

T = TypeVar("T", bound=Resource)
M = TypeVar("M", bound=Model | None)
U = TypeVar("U", bound=Unstructured)

_Plain = Mapping[str, Any]

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 300.0
_HEALTHY_SECONDS = 600
"""A daemon that fails after running this long starts again from the first backoff."""


class DaemonOptions(TaskOptions, total=False):
    needed: Callable[[Any], object] | None
    """Only the objects that it accepts have a daemon."""
    report_errors: bool


class DaemonContext(BaseContext):
    """The manager makes one for each start of a daemon. Its writes are not waited for."""

    key: str
    retries: int
    """How many times in a row this daemon has failed before this start."""
    log: logging.LoggerAdapter[logging.Logger]
    _enqueue: Enqueue

    def latest(self, obj: T) -> T:
        """`obj` as the cache holds it now. A daemon's argument is the object as it was at first."""
        cached = self.caches[type(obj)].get(obj.key)
        return cached if cached is not None and cached.uid == obj.uid else obj

    def enqueue(self, controller: str, key: str) -> None:
        """Have the manager's controller of that name reconcile `key`."""
        self._enqueue(controller, key, f"the daemon {self._services.name}")

    @overload
    async def set_status(self, obj: TakesStatus[T, M], status: M | Callable[[T], M]) -> T: ...
    @overload
    async def set_status(self, obj: T, status: _Plain | Callable[[T], _Plain]) -> T: ...
    @overload
    async def set_status(self, obj: U, status: Model | Callable[[U], Model]) -> U: ...
    async def set_status(self, obj: Any, status: Any) -> Any:
        """Replace the status of the object's latest version, unless that would change nothing.

        A conflict is retried. To keep what a reconcile writes in the same status, pass a function
        from the latest object to its new status.
        """
        current = self.latest(obj)

        async def attempt() -> Any:
            nonlocal current
            wanted = status(current) if callable(status) else status
            writes = WriteLog(self._services.informers)
            new, is_changed = with_status(current, wanted, writes, self.now)
            if not is_changed:
                return new
            try:
                return await write_status(self._services, self.client, new, writes)
            except Conflict:
                live = await self.client.get(type(obj), obj.name, namespace=obj.namespace)
                current = live if live.uid == obj.uid else current
                raise

        return await retry_on_conflict(attempt)


DaemonFunction = Callable[[T, DaemonContext], Awaitable[None]]


@dataclass
class _Running:
    uid: str
    client: Client
    threads: ThreadCalls
    task: "asyncio.Task[None]" = field(init=False)
    is_cancelled: bool = False
    updated: asyncio.Event = field(default_factory=asyncio.Event)


class Daemon(Generic[T]):
    """What `@manager.daemon` declares."""

    def __init__(
        self, kind: type[T], function: DaemonFunction[T], name: str, options: DaemonOptions
    ) -> None:
        check_keywords(options, DaemonOptions.__optional_keys__, "a daemon")
        self.name = checked_name(name, "task")
        self.declaration = Requirements(options, [kind])
        self.kind = kind
        self.function = function
        self.options = options


class _JitteredBackoff(ExponentialRateLimiter):
    def when(self, key: Hashable, /) -> float:
        return super().when(key) * jitter.uniform(0.5, 1)


class DaemonRunner(Runner, Generic[T]):
    """Starts and cancels one function's daemons."""

    def __init__(self, daemon: Daemon[T], services: Services, enqueue: Enqueue) -> None:
        super().__init__(services)
        self._daemon = daemon
        self._enqueue = enqueue
        self._store = services.stores[daemon.kind]
        self._running: dict[str, _Running] = {}
        self._is_stopping = False
        self._trusted = Trusted(services.gate)
        backoff = _JitteredBackoff(_FIRST_BACKOFF, _LONGEST_BACKOFF)
        self._failures = FailurePolicy(services, "daemon", backoff, daemon.options)
        self._errors = services.cluster.metrics.daemon_errors.labels(services.name)
        self._active = services.cluster.metrics.daemons.labels(services.name)

    async def _start(self, permits: set[Permit]) -> None:
        self._spawn(self._follow, self.services.title)
        self.services.logger.info("started")

    async def _take_up(self, permits: set[Permit]) -> None:
        await for_keys_under(permits, self.services.gate, self._store, self._sync)

    async def _follow(self) -> None:
        informer = self.services.informers[self._daemon.kind]
        handler = informer.add_handler(
            on_add=lambda obj: self._sync(obj.key),
            on_update=lambda _, obj: self._sync(obj.key),
            on_delete=lambda obj: self._sync(obj.key),
        )
        try:
            await anyio.sleep_forever()
        finally:
            # The time for cleaning up is over, or the manager has lost its Lease.
            informer.remove_handler(handler)
            self.stop()
            with anyio.CancelScope(shield=True):
                while tasks := [r.task for r in self._running.values() if not r.task.done()]:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks, timeout=0.1)

    def stop(self) -> None:
        """Cancels each daemon once, so that it can clean up."""
        self._is_stopping = True
        for key in list(self._running):
            self._sync(key)

    async def finish(self) -> None:
        if self._running:
            await asyncio.wait([running.task for running in self._running.values()])
        await super().finish()

    def _wanted(self, key: str) -> T | None:
        obj, needed = self._store.get(key), self._daemon.options.get("needed")
        if obj is None or obj.metadata.deletion_timestamp or self._is_stopping:
            return None
        if self.services.gate.admit(key) is None:
            return None
        try:
            return obj if needed is None or needed(obj) else None
        except Exception as error:
            self._failures.log(key, "`needed` failed, so all stays as it is", error)
            return obj if key in self._running else None

    def _sync(self, key: str) -> None:
        """A key's next daemon starts only once its last one has finished cleaning up."""
        obj, running = self._wanted(key), self._running.get(key)
        if running is None:
            if obj is not None and (permit := self.services.gate.admit(key)) is not None:
                self._begin(obj, permit)
        elif obj is not None and obj.uid == running.uid:
            running.updated.set()
        elif not running.is_cancelled:
            running.is_cancelled = True
            running.task.cancel()

    def _begin(self, obj: T, permit: Permit) -> None:
        key, services = obj.key, self.services
        fences = *services.fences, *(term.fence for term in permit.terms)
        threads = ThreadCalls(services.cluster.threads)
        running = _Running(obj.uid, services.client.with_hooks(fences=fences), threads)
        running.task = asyncio.create_task(self._keep_running(obj, running))
        self._running[key] = running
        finish = permit.begin_work(running.task.cancel, lambda: self._sync(key))

        def ended() -> None:
            del self._running[key]
            self._failures.forget(key)
            finish()
            self._sync(key)

        running.task.add_done_callback(lambda _: threads.when_ended(ended))

    async def _keep_running(self, obj: T, running: _Running) -> None:
        """Runs the function again after each failure or new spec, until it is cancelled."""
        key, failures, clock = obj.key, self._failures, asyncio.get_running_loop().time
        working_on.set((self.services.name, key))
        current_calls.set(running.threads)
        await self._trusted.wait_for(key)
        while True:
            ctx, began = new_context(DaemonContext, self.services, running.client), clock()
            ctx.key, ctx.retries = key, failures.counts.get(key, 0)
            ctx.log, ctx._enqueue = self.services.log_for(key), self._enqueue
            obj = ctx.latest(obj)
            error = await self._run_once(obj, ctx)
            if running.is_cancelled:
                if error is not None:
                    failures.log(key, "the daemon failed as it stopped", error)
                return
            if error is None or clock() - began > _HEALTHY_SECONDS:
                failures.forget(key)
            self._errors.value += error is not None
            if error is None or (delay := failures.judge(key, obj, error).delay) is None:
                await self._wait_for_change(obj, ctx, running)
                # A daemon that ends by changing its own object must not run at full speed.
                delay = began + _FIRST_BACKOFF - clock()
            await asyncio.sleep(delay)
            await running.threads.wait()

    async def _run_once(self, obj: T, ctx: DaemonContext) -> Exception | None:
        try:
            with self._active.track_inprogress(), no_stray_cancellation:
                await self._daemon.function(obj, ctx)
        except Exception as error:
            return error
        return None

    async def _wait_for_change(self, obj: T, ctx: DaemonContext, running: _Running) -> None:
        """Some kinds count no generations, and those with no status subresource count too many."""
        generation = obj.metadata.generation or None
        while same_content(new := ctx.latest(obj), obj) or new.metadata.generation == generation:
            running.updated.clear()
            await running.updated.wait()
