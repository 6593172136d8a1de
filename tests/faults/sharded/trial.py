"""Replicas of a sharded operator as real processes, under faults and a busy user."""

import asyncio
import itertools
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from processes import is_frozen
from pyinformer import Client
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime.manager.sharding.shards import stable_hash
from pyinformer.testing import ControlPlane, FaultProxy, eventually, install_crds
from pyinformer.testing.perturbation.report import log_tail
from tests.faults.invariants import Violation
from tests.faults.sharded import operator
from tests.faults.sharded.operator import SHARDS, Flock, pid_file

_CANDIDATES = [f"pasture-{n}" for n in range(200)]
# A replica whose shards were all empty would have no write to freeze before.
_NAMESPACES = [
    name
    for shard in range(SHARDS)
    for name in [each for each in _CANDIDATES if stable_hash(each) % SHARDS == shard][:2]
]
_WRITE = re.compile(r"/namespaces/([^/]+)/(?:configmaps|flocks)")


def check_journal(lines):
    """`lines` are (time, replica, what, subject) in order. Returns how many hand-overs there were.

    A replica that is killed or frozen has stopped. It may begin nothing that another is at, and
    may write to a namespace only if no other has begun to reconcile there since it last did.
    """
    at_work, last_in, moves = {}, {}, 0
    for when, replica, what, subject in lines:
        if what == "began":
            if (other := at_work.setdefault(subject, replica)) != replica:
                raise Violation(f"{replica} began {subject} at {when}, while {other} was at it")
            if subject.startswith("reconcile:"):
                namespace = subject.partition(":")[2].partition("/")[0]
                moves += last_in.get(namespace, replica) != replica
                last_in[namespace] = replica
        elif what == "ended" and at_work.get(subject) == replica:
            del at_work[subject]
        elif what == "stopped":
            at_work = {each: who for each, who in at_work.items() if who != replica}
        elif what == "wrote" and last_in.get(subject) != replica:
            raise Violation(f"{replica} wrote to {subject} at {when}, after {last_in[subject]}")
    return moves


class ShardedTrial:
    def __init__(self, seed, say=lambda *_: None):
        self.random, self.say = random.Random(seed), say
        self.injected, self.checked = Counter(), Counter()
        self._replicas, self._numbers, self._notes = {}, itertools.count(), []

    @asynccontextmanager
    async def running(self):
        """Checks the invariants once the block has ended and all has converged."""
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            self._plane = plane = await enter(ControlPlane(scheduler=False))
            self._client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
            self._proxy = await enter(FaultProxy(plane, log_size=0))
            self._proxy.intercept(self._note_write, None)
            self._journal = plane.directory / "journal"
            await install_crds(self._client, Flock)
            for name in _NAMESPACES:
                await self._client.create(Namespace(metadata=ObjectMeta(name=name)))
            stack.push_async_callback(self._stop_all)
            user = asyncio.create_task(self._keep_changing())
            try:
                await self._restore(2)
                yield
            finally:
                user.cancel()
                await asyncio.wait([user])
            await self._restore(2)
            await eventually(self._has_converged, 120, ignoring=(KubernetesError,))
            await self._check()

    def _note_write(self, request):
        if request.method != "GET" and (found := _WRITE.search(request.path)):
            replica = request.headers["User-Agent"].partition("/")[0]
            self._notes.append((time.monotonic(), replica, "wrote", found[1]))

    async def _keep_changing(self):
        chance, client, sizes = random.Random(self.random.random()), self._client, Counter()
        while True:
            await asyncio.sleep(0.05)
            namespace, name = chance.choice(_NAMESPACES), f"f{chance.randrange(3)}"
            sizes[namespace, name] += 1
            size = sizes[namespace, name]
            with suppress(KubernetesError):
                if size > 5:
                    # An outage may have kept it from being made, or have lost a delete's reply.
                    with suppress(NotFound):
                        await client.delete(Flock, name, namespace=namespace)
                    del sizes[namespace, name]
                else:
                    metadata = ObjectMeta(name=name, namespace=namespace)
                    await self._grow(Flock(metadata=metadata, spec={"size": size}))

    async def _grow(self, flock):
        """A flock never shrinks, so a child too many is one that was made twice."""
        found = await self._client.list(Flock, namespace=flock.namespace)
        if all(each.spec.size <= flock.spec.size for each in found if each.name == flock.name):
            await self._client.apply(flock, field_manager="user")

    async def _start(self):
        name = f"replica-{next(self._numbers)}"
        command = [sys.executable, "-P", operator.__file__, self._proxy.kubeconfig, name]
        self._replicas[name] = await self._plane.spawn(name, [*command, self._journal])

    async def _stop(self, name, grace):
        await self._replicas.pop(name).stop(grace)
        self._notes.append((time.monotonic(), name, "stopped", "all"))

    async def _stop_all(self):
        for name in list(self._replicas):
            await self._stop(name, 0)

    async def _restore(self, count):
        """As a Deployment does, keeps that many replicas, until the shards are spread over them."""

        async def is_balanced():
            for name in [n for n, each in self._replicas.items() if each.exit_code is not None]:
                await self._stop(name, 0)
            while len(self._replicas) < count:
                await self._start()
            leases = await self._client.list(Lease, namespace="default")
            holders = {each.name: each.spec.holder_identity for each in leases}
            members = {who for name, who in holders.items() if "-member-" in name and who}
            shards = {holders.get(f"flocks-shard-{n}") for n in range(SHARDS)}
            # The Leases of replicas that have just exited would pass for those of the new ones.
            have_started = all(pid_file(self._journal, name).exists() for name in self._replicas)
            return have_started and len(members) == len(self._replicas) and shards == members

        try:
            await eventually(is_balanced, 120, ignoring=(KubernetesError,))
        except AssertionError as error:
            raise Violation(f"the shards were not spread: {error}\n{await self._state()}") from None

    async def _state(self):
        leases = await self._client.list(Lease, namespace="default")
        lines = [f"{each.name}: {each.spec.to_dict()}" for each in leases]
        for name, process in self._replicas.items():
            lines.append(f"{name}. {await log_tail(process.log)}")
        return "\n".join(lines)

    def _someone(self):
        return self.random.choice(sorted(self._replicas))

    async def join(self):
        await self._restore(3)
        await self._stop(self._someone(), 30)

    async def rolling_restart(self):
        for name in list(self._replicas):
            await self._restore(3)
            if name in self._replicas:
                await self._stop(name, 30)

    async def kill(self):
        await self._stop(self._someone(), 0)

    async def freeze(self):
        """It thaws once the others have taken over its shards and worked on them."""
        name = self._someone()
        process = self._replicas.pop(name)
        pid = int(pid_file(self._journal, name).read_text())
        os.kill(pid, signal.SIGUSR1)
        await eventually(lambda: process.exit_code is not None or is_frozen(pid), 120)
        self._notes.append((time.monotonic(), name, "stopped", "all"))
        await self._restore(1)
        await asyncio.sleep(1)
        if process.exit_code is None:
            os.kill(pid, signal.SIGCONT)
        await eventually(lambda: process.exit_code is not None, 60)

    async def api_server_restart(self):
        await self._plane.restart_api_server()

    async def inject(self, fault):
        self.say(fault.__name__)
        await fault(self)
        self.injected[fault.__name__] += 1
        await self._restore(2)

    async def _has_converged(self):
        await self._restore(2)
        flocks = await self._client.list(Flock)
        is_busy = any(each.metadata.deletion_timestamp for each in flocks)
        return not is_busy and all(each.status.size == each.spec.size for each in flocks)

    def _lines(self):
        """Reading a long journal stalls this loop and its proxy, so it is left to the end."""
        lines = [line.split() for line in self._journal.read_text().splitlines()]
        return sorted([(float(when), *rest) for when, *rest in lines] + self._notes)

    async def _check(self):
        flocks = {each.uid: each for each in await self._client.list(Flock)}
        owners = (each.controller_ref for each in await self._client.list(ConfigMap))
        children = Counter(owner.uid for owner in owners if owner)
        for uid, count in children.items():
            wanted = flocks[uid].spec.size if uid in flocks else min(count, 5)
            if count != wanted:
                raise Violation(f"the flock {uid} has {count} children, not {wanted}")
        lines = self._lines()
        self.checked["hand-overs of a namespace"] = check_journal(lines)
        did = {verb: {line[3] for line in lines if line[2] == verb} for verb in _VERBS}
        if skipped := did["reconciled"] - flocks.keys() - did["cleaned"]:
            raise Violation(f"these flocks went without their clean-up: {skipped}")
        self.checked.update(line[2] for line in lines if line[2] in (*_VERBS, "wrote"))


_VERBS = "reconciled", "cleaned"
FAULTS = [
    ShardedTrial.join,
    ShardedTrial.rolling_restart,
    ShardedTrial.kill,
    ShardedTrial.freeze,
    ShardedTrial.api_server_restart,
]
