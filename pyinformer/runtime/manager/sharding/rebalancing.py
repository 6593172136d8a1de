"""Following the Leases, and taking the steps that `LeaseTable` asks for."""

import asyncio
import time
from typing import NoReturn

import anyio

from pyinformer.api import DecodeError
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.cache import SharedInformer
from pyinformer.client import AlreadyExists, Client, Conflict, KubernetesError, NotFound
from pyinformer.runtime.cluster.gates import Switch
from pyinformer.runtime.manager.election import LeadershipLost
from pyinformer.runtime.manager.sharding.assignment import TASKS, LeaseTable, MemberStep, ShardStep
from pyinformer.runtime.manager.sharding.member import SYNCING, Member, log
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.sharding.shards import HeldShards
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.settings import utc_now

_GATHER_SECONDS = 0.03
"""Shards that are released together are claimed together, since each gain costs a list."""
_AFTER_CONFLICT_SECONDS = 0.1


class Rebalancer:
    """Keeps `shards` in line with the Leases. It opens `tasks` once it holds the tasks' Lease."""

    def __init__(
        self,
        client: Client,
        member: Member,
        sharding: Sharding,
        shards: HeldShards,
        tasks: Switch,
        metrics: Metrics,
        shutdown_timeout: float,
    ) -> None:
        self._client = client
        self._member = member
        self._names = names = member.names
        self._sharding = sharding
        self._shards = shards
        self._tasks = tasks
        self._metrics = metrics
        self._shutdown_timeout = shutdown_timeout
        self._table = LeaseTable(member.identity, sharding.shards, sharding.lease_duration)
        self._busy: set[int | str] = set()
        """The shards and the members for which a step is under way."""
        self._claimed: list[int] = []
        self._changed = asyncio.Event()
        self.is_stopping = False
        self.informer = SharedInformer(
            client, Lease, namespace=names.namespace, selector=names.labels
        )
        self.informer.add_handler(
            on_add=self._see, on_update=lambda _, new: self._see(new), on_delete=self._see_deleted
        )

    def holder_of(self, shard: int) -> str:
        return self._table.holder_of(shard, time.monotonic())

    @property
    def may_have_working_member(self) -> bool:
        return not self.informer.has_synced or self._table.has_working_member(time.monotonic())

    def _see(self, lease: Lease) -> None:
        now, holder = time.monotonic(), lease.spec.holder_identity or ""
        if member := self._names.member_in(lease):
            duration = lease.spec.lease_duration_seconds or self._sharding.lease_duration
            version, is_syncing = lease.resource_version, SYNCING in lease.metadata.annotations
            self._table.see_member(member, version, not holder, duration, now, is_syncing)
        elif (shard := self._names.shard_in(lease)) is not None:
            self._table.see_shard(shard, holder, lease.resource_version, now)
        self._changed.set()

    def _see_deleted(self, lease: Lease) -> None:
        if member := self._names.member_in(lease):
            self._table.see_member_deleted(member, time.monotonic())
        elif (shard := self._names.shard_in(lease)) is not None:
            self._table.see_shard_deleted(shard)
        self._changed.set()

    async def run(self) -> NoReturn:
        await self.informer.wait_for_sync()
        async with anyio.create_task_group() as group:
            while True:
                self._changed.clear()
                self._take_up_claimed()
                for step in self._next_steps():
                    self._busy.add(step[1])
                    group.start_soon(self._take, step)
                now = time.monotonic()
                pause = min(self._table.next_expiry(now) - now, self._sharding.retry_period)
                with anyio.move_on_after(pause):
                    await self._changed.wait()
                await asyncio.sleep(_GATHER_SECONDS)
        raise AssertionError("unreachable")

    def _take_up_claimed(self) -> None:
        claimed, self._claimed = set(self._claimed), []
        if TASKS in claimed and self._tasks.permit is None:
            log.info("running the background tasks")
            self._tasks.open()
        if gained := sorted(claimed - {TASKS, *self._shards.held}):
            log.info("took over the shards %s", ", ".join(map(str, gained)))
            self._shards.gain(gained)
            for shard in gained:
                self._metrics.shards.labels(shard).value = 1

    def _next_steps(self) -> list[ShardStep | MemberStep]:
        self._metrics.shard_members.labels(self._names.name).value = len(self._table.members)
        if self.is_stopping or not self._member.is_leading:
            return []
        working_on = {*self._shards.held, *([TASKS] if self._tasks.permit else [])}
        steps = self._table.steps(working_on, time.monotonic())
        ready = [step for step in steps if step[1] not in self._busy]
        if any(step[:2] == ("abandon", TASKS) for step in ready):
            raise LeadershipLost(f"lost the Lease {self._names.of_shard(TASKS)}")
        return ready

    async def _take(self, step: ShardStep | MemberStep) -> None:
        try:
            if isinstance(step, MemberStep):
                written = await self._take_member_step(step)
            else:
                written = await self._take_shard_step(step)
            if written is not None:
                await self.informer.wait_for_version(written.resource_version)
        except (Conflict, AlreadyExists, NotFound):
            await asyncio.sleep(_AFTER_CONFLICT_SECONDS)
        except (KubernetesError, DecodeError) as error:
            log.warning("cannot %s the Lease of %s: %s", step.action, step[1], error)
            await asyncio.sleep(self._sharding.retry_period)
        self._busy.remove(step[1])
        self._changed.set()

    async def _take_member_step(self, step: MemberStep) -> Lease | None:
        name = self._names.of_member(step.member)
        if step.action == "delete":
            await self._delete(name, step.version)
            return None
        lease = await self._write(name, step.version, "")
        log.warning("evicted %s, which has stopped renewing its Lease", step.member)
        return lease

    async def _take_shard_step(self, step: ShardStep) -> Lease | None:
        action, shard, version = step
        name = self._names.of_shard(shard)
        if action == "delete":
            await self._delete(name, version)
            return None
        if action == "claim":
            lease = await self._write(name, version, self._member.identity)
            self._claimed.append(shard)
            return lease
        if shard in self._shards.held:
            await self._shards.give_up(shard, self._shutdown_timeout if action == "release" else 0)
            self._metrics.shards.remove(shard)
            log.info("%s shard %d", "released" if action == "release" else "lost", shard)
        return await self._write(name, version, "") if action == "release" else None

    async def _write(self, name: str, version: str, holder: str) -> Lease:
        spec = LeaseSpec(holder_identity=holder, acquire_time=utc_now() if holder else None)
        lease = Lease(metadata=self._names.metadata(name, version), spec=spec)
        return await (self._client.replace if version else self._client.create)(lease)

    async def _delete(self, name: str, version: str) -> None:
        namespace = self._names.namespace
        await self._client.delete(Lease, name, namespace=namespace, resource_version=version)
