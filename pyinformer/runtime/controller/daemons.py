"""Daemons: one long-running task for each object of a kind."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import anyio

from pyinformer._async.backoff import jittered_backoff
from pyinformer._async.task_host import no_stray_cancellation
from pyinformer._async.thread_calls import ThreadCalls, current_calls
from pyinformer.api import Model, Resource
from pyinformer.api.internal import same_content
from pyinformer.cache import InformerStopped
from pyinformer.client import Client, Conflict, retry_on_conflict
from pyinformer.runtime.controller.context import BaseContext, services_of
from pyinformer.runtime.controller.failures import (
    PermanentError,
    RetryAfter,
    event_message,
    explains_itself,
    log_failure,
)
from pyinformer.runtime.controller.requirements import TaskOptions, check_keywords
from pyinformer.runtime.controller.services import ControllerServices
from pyinformer.runtime.controller.status import with_status
from pyinformer.runtime.controller.tasks import BackgroundTask, TaskContext
from pyinformer.runtime.controller.write_log import WriteLog
from pyinformer.runtime.observe.logs import KeyedLog, working_on

T = TypeVar("T", bound=Resource)

Status = Model | Mapping[str, Any]

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 300.0
_HEALTHY_SECONDS = 600
"""A daemon that fails after running this long starts again from the first backoff."""


class DaemonOptions(TaskOptions, total=False):
    needed: Callable[[Any], object] | None
    """Only the objects that it accepts have a daemon."""
    report_errors: bool


class DaemonContext(BaseContext):
    """The manager makes one for each start of a daemon. Its writes are not waited for."""

    def __init__(
        self, services: ControllerServices, client: Client, key: str, retries: int
    ) -> None:
        super().__init__(client, services)
        self.key = key
        self.retries = retries
        """How many times in a row this daemon has failed before this start."""
        self.log: logging.LoggerAdapter[logging.Logger] = KeyedLog(
            services.logger, {"controller": services.name, "key": key}
        )

    def latest(self, obj: T) -> T:
        """`obj` as the cache holds it now. A daemon's argument is the object as it was at first."""
        cached = self.caches[type(obj)].get(obj.key)
        return cached if cached is not None and cached.uid == obj.uid else obj

    def enqueue(self, controller: str, key: str) -> None:
        """Have the manager's controller of that name reconcile `key`."""
        self._services.manager.enqueue(controller, key, f"the daemon {self._services.name}")

    async def set_status(self, obj: T, status: Status | Callable[[T], Status]) -> T:
        """Replace the status of the object's latest version, unless that would change nothing.

        A conflict is retried. To keep what a reconcile writes in the same status, pass a function
        from the latest object to its new status.
        """
        current = self.latest(obj)

        async def attempt() -> T:
            nonlocal current
            wanted = status(current) if callable(status) else status
            writes, statuses = WriteLog(self._services.informers), self._services.statuses
            new, is_changed = with_status(current, wanted, writes, self.now)
            try:
                return await statuses.write(self.client, new, writes) if is_changed else new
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


class Daemon(BackgroundTask, Generic[T]):
    """The background task that starts and cancels one function's daemons."""

    def __init__(
        self, kind: type[T], function: DaemonFunction[T], name: str, options: DaemonOptions
    ) -> None:
        check_keywords(options, DaemonOptions.__optional_keys__, "a daemon")
        super().__init__(
            name=name,
            reads=[kind, *options.get("reads", ())],
            indexes=options.get("indexes", ()),
            permissions=options.get("permissions", ()),
        )
        self.kind = kind
        self.function = function
        self.options = options

    async def run(self, ctx: TaskContext) -> None:
        daemons, informer = _Daemons(self, services_of(ctx)), services_of(ctx).informers[self.kind]
        handler = informer.add_handler(
            on_add=lambda obj: daemons.sync(obj.key),
            on_update=lambda _, obj: daemons.sync(obj.key),
            on_delete=lambda obj: daemons.sync(obj.key),
        )
        try:
            if (gate := services_of(ctx).gate) is not None:
                await gate.run(informer.store, daemons.sync)
            await anyio.sleep_forever()
        finally:
            informer.remove_handler(handler)
            await daemons.stop()


class _Daemons(Generic[T]):
    def __init__(self, daemon: Daemon[T], services: ControllerServices) -> None:
        self._daemon = daemon
        self._services = services
        self._store = services.caches[daemon.kind]
        self._running: dict[str, _Running] = {}
        self._is_stopping = False
        metrics = services.manager.metrics
        self._errors = metrics.daemon_errors.labels(services.name)
        self._active = metrics.daemons.labels(services.name)

    def _wanted(self, key: str) -> T | None:
        obj, needed = self._store.get(key), self._daemon.options.get("needed")
        if obj is None or obj.metadata.deletion_timestamp or self._is_stopping:
            return None
        if (gate := self._services.gate) is not None and gate.admit(key) is None:
            return None
        try:
            return obj if needed is None or needed(obj) else None
        except Exception as error:
            summary, log = "`needed` failed, so all stays as it is", self._services.log_for(key)
            log_failure(log, logging.ERROR, summary, error, explains_itself(error))
            return obj if key in self._running else None

    def sync(self, key: str) -> None:
        """A key's next daemon starts only once its last one has finished cleaning up."""
        obj, running = self._wanted(key), self._running.get(key)
        if running is None:
            if obj is not None:
                self._start(obj)
        elif obj is not None and obj.uid == running.uid:
            running.updated.set()
        elif not running.is_cancelled:
            running.is_cancelled = True
            running.task.cancel()

    def _start(self, obj: T) -> None:
        key, gate = obj.key, self._services.gate
        admitted = None if gate is None else gate.admit(key)
        if gate is not None and admitted is None:
            return
        client = admitted.client if admitted else self._services.client
        threads = ThreadCalls(self._services.manager.threads)
        running = self._running[key] = _Running(obj.uid, client, threads)
        running.task = asyncio.create_task(self._keep_running(obj, running))
        finish = None
        if admitted is not None:
            finish = admitted.term.begin_work(running.task.cancel, lambda: self.sync(key))

        def ended() -> None:
            del self._running[key]
            if finish is not None:
                finish()
            self.sync(key)

        running.task.add_done_callback(lambda _: threads.when_ended(ended))

    async def stop(self) -> None:
        """Cancels each daemon once, and waits for its clean-up."""
        self._is_stopping = True
        for key in list(self._running):
            self.sync(key)
        try:
            if self._running:
                await asyncio.wait([running.task for running in self._running.values()])
        finally:
            # The time for cleaning up is over, or the manager has lost its Lease.
            with anyio.CancelScope(shield=True):
                while tasks := [r.task for r in self._running.values() if not r.task.done()]:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks, timeout=0.1)

    async def _keep_running(self, obj: T, running: _Running) -> None:
        """Runs the function again after each failure or new spec, until it is cancelled."""
        working_on.set((self._services.name, obj.key))
        current_calls.set(running.threads)
        for informer in self._services.unsynced_for(obj.namespace):
            with suppress(InformerStopped):
                await informer.wait_for_sync()
        failures, clock = 0, asyncio.get_running_loop().time
        while True:
            ctx, began = DaemonContext(self._services, running.client, obj.key, failures), clock()
            obj = ctx.latest(obj)
            error = await self._run_once(obj, ctx)
            if running.is_cancelled:
                if error is not None:
                    summary = "the daemon failed as it stopped"
                    log_failure(ctx.log, logging.ERROR, summary, error, explains_itself(error))
                return
            failures = 1 if clock() - began > _HEALTHY_SECONDS else failures + 1
            if error is None or isinstance(error, PermanentError):
                if error is not None:
                    self._report(obj, ctx, error, "giving up until it changes")
                failures = 0
                await self._wait_for_change(obj, ctx, running)
                # A daemon that ends by changing its own object must not run at full speed.
                await asyncio.sleep(began + _FIRST_BACKOFF - clock())
            else:
                delay = jittered_backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF)
                delay = error.seconds if isinstance(error, RetryAfter) else delay
                self._report(obj, ctx, error, f"restarting it in {delay:.3g} s")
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

    def _report(self, obj: T, ctx: DaemonContext, error: Exception, verdict: str) -> None:
        self._errors.inc()
        level = logging.WARNING if isinstance(error, RetryAfter) else logging.ERROR
        log_failure(ctx.log, level, f"the daemon failed, {verdict}", error, explains_itself(error))
        by_default = self._services.manager.settings.report_errors
        if self._daemon.options.get("report_errors", by_default):
            ctx.event(obj, "DaemonFailed", event_message(error), warning=True)
