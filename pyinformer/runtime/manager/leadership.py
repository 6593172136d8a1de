"""How a manager comes by the right to work: by being alone, or by winning a Lease.

The running manager sees only this interface. `sharding/replica.py` has the third way.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import anyio

from pyinformer._async.race import cancel_and_wait
from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.api import ResourceType
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.gates import Gate, Switch
from pyinformer.runtime.manager.election import LeaderElector
from pyinformer.runtime.observe.explain import Explained

_FIRST_TRY_SECONDS = 2


class Leadership:
    """This is that of a manager which runs alone, and leads from its start until its stop."""

    may_stand_by = False

    def __init__(self) -> None:
        self.keys = Gate()
        """The gate of the controllers and the daemons, in every cluster."""
        self.tasks = self.keys
        """The gate of the background tasks."""
        self._is_at_work = False

    def limit(self, cluster: Cluster) -> Callable[[], None]:
        """Has the cluster store only what this process needs. Call the result when it closes."""
        return lambda: None

    def start(self, host: TaskHost) -> None:
        self._is_at_work = True

    def stop(self) -> None:
        self._is_at_work = False

    @property
    def is_leading(self) -> bool:
        return self._is_at_work

    def is_lost(self) -> bool:
        return False

    @property
    def shards(self) -> frozenset[int]:
        return frozenset()

    def problems(self) -> list[str]:
        return []

    def notes(self) -> list[str]:
        """Lines for /readyz that do not fail it."""
        return []

    def note_refused(self, key: str, who: str) -> None:
        """Someone has enqueued a key that `keys` is not open for."""

    def check_is_the_one_to_ask(
        self, found: Sequence[Explained], kind: ResourceType, namespace: str | None, name: str
    ) -> None:
        """Raises `ValueError` with the replica to ask, unless `found` is the answer."""


class Elected(Leadership):
    """Its gates open when it wins the Lease. Losing that raises, which cancels all work at once."""

    may_stand_by = True

    def __init__(self, elector: LeaderElector, side_loop: SideLoop) -> None:
        super().__init__()
        self._won = Switch((elector.fence,))
        self.keys = self.tasks = self._won
        self._elector = elector
        self._side_loop = side_loop
        self._leading: asyncio.Task[None] | None = None
        self._has_won_first = False

    async def try_before_any_list(self) -> None:
        """A list that begins after the election has the last leader's writes already."""
        await self._side_loop.run(self._elector.try_once(_FIRST_TRY_SECONDS))
        self._has_won_first = self._elector.is_leading

    def start(self, host: TaskHost) -> None:
        # The Lease is renewed outside the host, since threads can outlast all of its tasks.
        self._leading = asyncio.create_task(self._lead(), name="leading")
        host.spawn(partial(asyncio.shield, self._leading), "leading")

    async def _lead(self) -> None:
        home = asyncio.get_running_loop()

        async def campaign() -> None:
            # Both steps run on the side loop, so renewals begin even if `home` is blocked.
            is_first = self._has_won_first and self._elector.is_leading
            await self._elector.acquire()
            home.call_soon_threadsafe(partial(self._won.open, is_before_any_list=is_first))
            await self._elector.hold()

        await self._side_loop.run(campaign())

    async def release(self, threads: ThreadCalls) -> None:
        """The Lease is left to expire if calls still run in threads."""
        with anyio.CancelScope(shield=True):
            await cancel_and_wait([*filter(None, [self._leading])])
            if not threads:
                await self._side_loop.run(self._elector.release())

    @property
    def is_leading(self) -> bool:
        return self._elector.is_leading

    def is_lost(self) -> bool:
        return self._leading is not None and self._leading.done()

    def problems(self) -> list[str]:
        return [*filter(None, [self._elector.problem])]
