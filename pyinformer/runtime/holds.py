"""Keeping a key from the workers until the caches show its last reconcile's writes."""

import asyncio
from collections.abc import Iterable
from functools import partial

from pyinformer._async.task_host import TaskHost
from pyinformer.runtime.controller.context import Context
from pyinformer.runtime.controller.queue import Cause, MeteredQueue
from pyinformer.runtime.controller.read_your_writes import Informer, Wait, waits_for
from pyinformer.runtime.observe.logs import working_on

_SPARE_TASKS = 8
_RETRY_SECONDS = 2


class Holds:
    """A hold is a key that is not yet `done`: the queue hands it to no one, and remembers whether
    it was added meanwhile. No hold waits for another, and none takes a worker.
    """

    def __init__(self, name: str, queue: MeteredQueue, host: TaskHost, patience: float) -> None:
        self._name = name
        self._queue = queue
        self._host = host
        self._patience = patience
        self._new: asyncio.Queue[tuple[Context, list[Wait]]] = asyncio.Queue()
        self._spare = 0

    def release_when_seen(self, ctx: Context, informers: Iterable[Informer]) -> None:
        try:
            waits = waits_for(ctx._writes, informers) if ctx._writes else []
        except Exception as error:
            self.note_bug(ctx, error)
            waits = [partial(asyncio.sleep, _RETRY_SECONDS)]
        if not waits:
            self._queue.done(ctx.key)
            return
        self._new.put_nowait((ctx, waits))
        if self._spare:
            self._spare -= 1
        else:
            self._host.spawn(self._serve, f"a hold of {self._name}")

    def note_bug(self, ctx: Context, error: Exception) -> None:
        """An error in the bookkeeping around a reconcile costs that key a retry, and no more.

        The controller's rate limiter is not asked, since it may be what raised.
        """
        ctx.log.error("the bookkeeping around its reconcile failed; retrying", exc_info=error)
        self._queue.trigger_after(ctx.key, Cause("retry"), _RETRY_SECONDS)

    async def _serve(self) -> None:
        """A few tasks stay for later holds, since starting one costs more than most holds do."""
        while True:
            await self._hold(*await self._new.get())
            if self._spare == _SPARE_TASKS:
                return
            self._spare += 1

    async def _hold(self, ctx: Context, waits: list[Wait]) -> None:
        working_on.set((self._name, ctx.key))
        try:
            async with asyncio.timeout(self._patience):
                for wait in waits:
                    await wait()
        except TimeoutError:
            ctx.log.warning(
                "the caches have not shown its writes in %g s; going on without them",
                self._patience,
            )
            self._queue.trigger(ctx.key, Cause("its writes did not reach the caches"))
        except Exception as error:
            self.note_bug(ctx, error)
            await asyncio.sleep(_RETRY_SECONDS)  # The caches get this long to show its writes.
        self._queue.done(ctx.key)
