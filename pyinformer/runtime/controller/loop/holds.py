"""Keeping a key from the workers until the caches show its last reconcile's writes."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio

from pyinformer.cache import InformerStopped
from pyinformer.cache.waiters import version_number
from pyinformer.runtime.cluster.cache_gates import Trusted
from pyinformer.runtime.cluster.gates import Permit
from pyinformer.runtime.controller.loop.own_objects import (
    PATIENCE_SECONDS,
    OwnObjects,
    version_after,
)
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.controller.loop.read_your_writes import ForVersion, Wait, waits_for
from pyinformer.runtime.controller.loop.reconcile import Reconcile
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.controller.write_log import WriteLog
from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.observe.trace import Cause

_RETRY_SECONDS = 2
# A timer may fire this early, and must then find its hold old.
_TIMER_SLACK = 0.001


class _YoungHold(NamedTuple):
    began: float
    waits: list[Wait]
    reached: asyncio.Future[None]
    """This is done when the first of `waits` is."""


class Holds:
    """Keeps keys from the workers until the informers show their last reconciles' writes.

    A held key is one that the queue has not been told is `done`. The queue hands it to no one, and
    remembers whether it was added meanwhile. No hold waits for another, and none takes a worker.

    Most holds wait a few milliseconds for a version, and a task with a timer would cost several
    times as much as that wait. So a hold gets a task only once it is old, or needs more.
    """

    def __init__(self, services: Services, queue: MeteredQueue, own: OwnObjects | None) -> None:
        self._own = own
        self._name = services.name
        self._timeout = services.cluster.settings.hold_timeout
        self._queue = queue
        self._services = services
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._young = OrderedDict[str, _YoungHold]()
        """These have no task. The oldest is first, and `_timer` is due no later than it is old."""
        self._timer: asyncio.TimerHandle | None = None
        self._old_after = min(PATIENCE_SECONDS, self._timeout)

    def release_when_seen(self, reconcile: Reconcile) -> None:
        key, writes = reconcile.key, reconcile.work.writes
        try:
            waits = self._waits_at_home(key, writes, reconcile.retries > 0) if writes else []
            for work, permit in reconcile.others.used.values() if reconcile.others else ():
                theirs = waits_for(work.writes, work.writes.informers.values())
                waits += [partial(_during, permit, wait) for wait in theirs]
        except Exception as error:
            retry_after_bug(self._services, self._queue, key, error)
            waits = [partial(asyncio.sleep, _RETRY_SECONDS)]
        if waits:
            self._go_on(key, waits, self._loop.time())
        else:
            self._queue.done(key)

    def _waits_at_home(self, key: str, writes: WriteLog, is_retry: bool) -> list[Wait]:
        own = self._own
        mine = [write for write in writes if own.stands_in_for(write, key)] if own else []
        if own is None or not mine or (informer := own.informer_for(mine[-1].namespace)) is None:
            return waits_for(writes, writes.informers.values())
        others = [write for write in writes if not any(write is each for each in mine)]
        waits = waits_for(others, writes.informers.values()) if others else []
        if own.is_shown(last := mine[0] if len(mine) == 1 else max(mine, key=version_after)):
            return waits
        patient_until = self._loop.time() + PATIENCE_SECONDS

        async def catch_up_with_own_object() -> None:
            if not await own.catch_up(
                informer, self._services.client, last, is_retry, patient_until
            ):
                for wait in waits_for(mine, [informer]):
                    await wait()

        if last.reply is None or own.lags_for(key):
            return [*waits, catch_up_with_own_object]
        version = version_number(last.reply.resource_version)
        return [*waits, ForVersion(informer, version, catch_up_with_own_object)]

    def retry_when_fit(self, key: str, gate: Trusted) -> None:
        """Puts the key back into the queue once its caches have synced and can be trusted."""
        self._queue.trigger(key, Cause("its caches have become fit for use"))
        self._start_task(key, [partial(gate.wait_for, key)], self._loop.time())

    def _go_on(self, key: str, waits: list[Wait], began: float) -> None:
        """Drops the waits that are over, and arranges for the first that is not."""
        while waits and isinstance(waits[0], ForVersion):
            if (reached := waits[0].future()) is not None:
                self._young[key] = _YoungHold(began, waits, reached)
                reached.add_done_callback(partial(self._note_reached, key))
                if self._timer is None:
                    self._timer = self._loop.call_at(began + self._old_after, self._age)
                return
            del waits[0]
        self._young.pop(key, None)
        if waits:
            self._start_task(key, waits, began)
        else:
            self._queue.done(key)

    def _note_reached(self, key: str, reached: asyncio.Future[None]) -> None:
        if not reached.cancelled():
            reached.exception()  # An informer that has stopped is not waited for.
            if (hold := self._young.get(key)) is not None and hold.reached is reached:
                self._go_on(key, hold.waits[1:], hold.began)

    def _age(self) -> None:
        """Gives a task to each hold that has become old."""
        self._timer, now = None, self._loop.time()
        while self._young:
            key, hold = next(iter(self._young.items()))
            if (old_at := hold.began + self._old_after) > now + _TIMER_SLACK:
                self._timer = self._loop.call_at(old_at, self._age)
                return
            del self._young[key]
            hold.reached.cancel()
            self._start_task(key, hold.waits, hold.began)

    def _start_task(self, key: str, waits: list[Wait], began: float) -> None:
        # An anyio task costs several of asyncio's.
        task = asyncio.create_task(self._hold(key, waits, began), name="a hold")
        if not task.done():  # A program's loop may start its tasks eagerly.
            self._tasks[key] = task

    async def cancel_all(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        while self._young:
            self._young.popitem()[1].reached.cancel()
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _hold(self, key: str, waits: list[Wait], began: float) -> None:
        working_on.set((self._name, key))
        try:
            async with asyncio.timeout_at(began + self._timeout):
                for wait in waits:
                    with suppress(InformerStopped):  # Its namespace or its kind has gone.
                        await wait()
        except TimeoutError:
            text = "the caches have not shown its writes in %g s; going on without them"
            self._services.log_for(key).warning(text, self._timeout)
            self._queue.trigger(key, Cause("its writes did not reach the caches"))
        except Exception as error:
            retry_after_bug(self._services, self._queue, key, error)
            await asyncio.sleep(_RETRY_SECONDS)  # The caches get this long to show the writes.
        self._tasks.pop(key, None)
        self._queue.done(key)


def retry_after_bug(services: Services, queue: MeteredQueue, key: str, error: Exception) -> None:
    """An error in the bookkeeping around a reconcile costs that key a retry, and no more.

    The controller's rate limiter is not asked, since it may be what raised.
    """
    log = services.log_for(key)
    log.error("the bookkeeping around its reconcile failed; retrying", exc_info=error)
    queue.trigger_after(key, Cause("retry"), _RETRY_SECONDS)


async def _during(permit: Permit, wait: Wait) -> None:
    """A cluster that is unavailable holds no key, since its caches catch up before its next use."""
    if not permit.is_ending:
        with anyio.CancelScope() as scope:
            finish = permit.begin_work(scope.cancel)
            try:
                await wait()
            finally:
                finish()
