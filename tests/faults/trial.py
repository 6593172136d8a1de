"""A cluster of its own, kcm, churn and the observer: all that a run of faults needs."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from pyinformer import Client
from pyinformer.api.core.v1 import Namespace
from pyinformer.testing import ControlPlane, FaultProxy, SimulatedNodes
from tests.faults.copies import Copy, Terms
from tests.faults.injections import UNCACHED, Missed
from tests.faults.invariants import Violation
from tests.faults.observer import Observer, server_arguments
from tests.faults.stories import STORIES, set_behaviour
from tests.faults.user import NAMESPACE, User, until

_ATTEMPTS = 10


class Trial:
    def __init__(self, seed, is_long=False, say=lambda line: None):
        self.seed, self.is_long = seed, is_long
        self.random = random.Random(seed)
        self.copies, self.history = [], []
        self.injected, self.told = Counter(), Counter()
        self._say, self._began = say, time.monotonic()

    def note(self, text):
        self.history.append(f"{time.monotonic() - self._began:7.1f} s  {text}")
        self._say(self.history[-1])

    async def linger(self):
        await asyncio.sleep(self.random.uniform(1, 8) if self.is_long else 1.5)

    async def inject(self, fault):
        for _ in range(_ATTEMPTS):
            leader = await self._working_leader()
            self.note(f"{fault.__name__} ...")
            with suppress(Missed):
                self.note(f"{fault.__name__}: {await fault(self, leader)}")
                self.injected[fault.__name__] += 1
                self._terms.sufficed()
                return
        raise Violation(f"{fault.__name__} did not bite in {_ATTEMPTS} attempts")

    async def _working_leader(self):
        enough = {copy: copy.writes + 10 for copy in self.copies}
        return await until(
            lambda: next((c for c in self.copies if c.leads and c.writes >= enough[c]), None),
            "a leader to get on with its work",
        )

    @asynccontextmanager
    async def running(self, *, standby):
        """Churn goes on during the block, and after it every story must come to its end.

        Without a standby, the Lease outlasts any fault.
        """
        self._terms = Terms(6 if standby else 300)
        async with AsyncExitStack() as stack:
            client = await self._set_up(stack, ["kcm-a", "kcm-b"] if standby else ["kcm"])
            try:
                async with asyncio.TaskGroup() as group:
                    watchers = self.observer.follow_etcd, self.observer.follow_audit_log
                    endless = [*watchers, *(copy.run for copy in self.copies)]
                    background = [group.create_task(run()) for run in endless]
                    stopping = asyncio.Event()
                    lanes = [group.create_task(self._churn(s, client, stopping)) for s in STORIES]
                    yield self
                    self.note("no more faults")
                    stopping.set()
                    await asyncio.wait(lanes)
                    self.observer.read_audit_log()
                    self.note("converged")
                    for task in background:
                        task.cancel()
            except* Violation as failures:
                raise Violation(self._report(failures.exceptions[0])) from None
            except* Exception as failures:
                raise Violation(self._report(repr(failures.exceptions[0]))) from failures

    async def _set_up(self, stack, names):
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sizes = ",".join(f"{plural}{group}#0" for plural, group in UNCACHED.items())
        arguments = [*server_arguments(directory), f"--watch-cache-sizes={sizes}", "--event-ttl=2m"]
        enter = stack.enter_async_context
        self.plane = await enter(ControlPlane(api_server_args=arguments))
        self.observer = Observer(self.plane, directory)
        client = await enter(Client.connect(kubeconfig=self.plane.kubeconfig, qps=None))
        await client.create(Namespace.from_dict({"metadata": {"name": NAMESPACE}}))
        self.client, self.nodes = client, await enter(SimulatedNodes(client))
        set_behaviour(self.nodes)
        for name in names:
            proxy = await enter(FaultProxy(self.plane, log_size=0))
            self.copies.append(Copy(name, self.plane, proxy, self.observer, self._terms))
        return client

    async def _churn(self, story, client, stopping):
        user = User(story.__name__, self.seed, client, self.observer, stopping)
        while not stopping.is_set():
            name = user.new_name()
            await story(user, name)
            await user.sees_gone(name)
            self.told[story.__name__] += 1

    def _report(self, failure):
        logs = (f"The end of {copy.name}'s log:\n{copy.tail()}" for copy in self.copies)
        history = "\n".join(self.history[-60:])
        return "\n\n".join([f"With seed {self.seed}: {failure}", history, *logs])
