"""One replica of a sharded manager, as the running manager sees it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial

import anyio

from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer.api import Resource, ResourceType
from pyinformer.api.kinds import object_key
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.gates import Switch
from pyinformer.runtime.controller.background.daemons import Daemon
from pyinformer.runtime.manager.leadership import Elected
from pyinformer.runtime.manager.sharding.choice_of_hash import prefers_ranges
from pyinformer.runtime.manager.sharding.member import Member
from pyinformer.runtime.manager.sharding.rebalancing import Rebalancer
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.sharding.shards import HeldShards
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe.explain import Explained
from pyinformer.runtime.settings import HOME

log = logging.getLogger("pyinformer.runtime")

_SYNC_BEFORE_JOINING = 15.0


def partial_kinds(spec: ManagerSpec, at_home: bool = True) -> set[type[Resource]]:
    """The kinds that are only ever looked up in the namespace of the key that is reconciled."""
    local: set[type[Resource]] = set()
    whole = {*spec.reads} if at_home else set()
    for added in spec.controllers.values():
        kind, declared = added.controller.kind, added.controller.declaration
        if added.runs_at_home != at_home:
            whole |= {*declared.remote.kinds}
            continue
        is_own = spec.own_class(kind) is not None
        is_namespaced = spec.names(kind).namespaced if is_own else kind.resource_type.namespaced
        own = {kind, *(each.kind for each in declared.owns if is_namespaced)}
        local |= own
        whole |= {*declared.kinds} - own | {*declared.anywhere}
        whole |= {*declared.options.get("reads", ()), *(each.kind for each in declared.watches)}
        whole |= {each.kind for each in declared.options.get("indexes", ())}
    for task, _ in spec.tasks.values() if at_home else ():
        kinds = {*task.declaration.kinds}
        if isinstance(task, Daemon):
            local.add(task.kind)
            kinds = kinds - {task.kind} | {*task.options.get("reads", ())}
        whole |= kinds | {each.kind for each in task.declaration.indexes}
    return local - whole


class Replica(Elected):
    """Its keys are those of the shards that it holds, and one replica has the tasks."""

    def __init__(
        self,
        sharding: Sharding,
        member: Member,
        side_loop: SideLoop,
        spec: ManagerSpec,
        home: Cluster,
    ) -> None:
        super().__init__(member, side_loop)
        self._by_namespace = sharding.by == "namespace"
        self.keys = self._shards = HeldShards(sharding.shards, self._by_namespace, member.fence)
        self.tasks = tasks = Switch((member.fence,))
        member.on_hash_chosen = self._use_hash
        client = Client.over(home.client.transport.unthrottled()).with_hooks(fences=tasks.fences)
        self._rebalancer = Rebalancer(
            client, member, sharding, self._shards, tasks, home.metrics, spec.shutdown_timeout
        )
        self._member = member
        self._spec = spec
        self._home = home
        self._synced = asyncio.Event()
        self._retry_period = sharding.retry_period
        self._has_refused_a_key = False

    def limit(self, cluster: Cluster) -> Callable[[], None]:
        kinds = partial_kinds(self._spec, cluster.name == HOME) if self._by_namespace else ()
        cluster.partial_kinds.update(dict.fromkeys(kinds, self._shards))

        def drop_unkept() -> None:
            for informer in cluster.members():
                informer.drop_unkept()

        self._shards.on_loss.append(drop_unkept)
        return partial(self._shards.on_loss.remove, drop_unkept)

    def start(self, host: TaskHost) -> None:
        super().start(host)
        host.spawn(self._rebalancer.informer.run, "following the Leases")
        host.spawn(self._rebalancer.run, "rebalancing the shards")
        host.spawn(self._announce_when_synced, "waiting for the caches")

    def stop(self) -> None:
        self._rebalancer.is_stopping = True

    async def _announce_when_synced(self) -> None:
        await wait_for_all([*self._home.informers.values()], None)
        self._member.has_synced = True
        self._synced.set()

    def _use_hash(self, in_ranges: bool) -> None:
        self._shards.are_ranges = in_ranges

    async def _lead(self) -> None:
        await self._wait_until_able()
        if self._by_namespace:  # The server cannot hash a name.
            home, controllers = self._home, self._spec.controllers.values()
            scopes = {
                kind: [each.scope for each in home.members(kind) if each.has_synced]
                for kind in {*home.partial_kinds, *(each.controller.kind for each in controllers)}
            }
            in_ranges = await prefers_ranges(home.client, scopes, self._shards.count)
            self._member.choose_hash(in_ranges=in_ranges)
        await super()._lead()

    async def _wait_until_able(self) -> None:
        """A replica that lacks a CRD or a permission must take no shard from one that works.

        If none works, it joins all the same, so that its other controllers run.
        """
        patience = _SYNC_BEFORE_JOINING
        while True:
            with anyio.move_on_after(patience):
                await self._synced.wait()
            if self._synced.is_set() or not self._rebalancer.may_have_working_member:
                return
            patience = self._retry_period

    @property
    def is_leading(self) -> bool:
        return bool(self.tasks.permits()) and super().is_leading

    @property
    def shards(self) -> frozenset[int]:
        return frozenset(self._shards.held)

    def problems(self) -> list[str]:
        return [*super().problems(), *filter(None, [self._rebalancer.informer.problem])]

    def notes(self) -> list[str]:
        held = " ".join(map(str, sorted(self.shards))) or "none"
        return [f"replica {self._member.identity}, shards of {self._shards.count}: {held}"]

    def note_refused(self, key: str, who: str) -> None:
        level = logging.DEBUG if self._has_refused_a_key else logging.WARNING
        log.log(level, "%s cannot enqueue %r, which is in another replica's shard", who, key)
        self._has_refused_a_key = True

    def check_is_the_one_to_ask(
        self, found: Sequence[Explained], kind: ResourceType, namespace: str | None, name: str
    ) -> None:
        own = [each.key for each in found if each.kind == kind.kind]
        own = [key for key in own if key.rpartition("/")[2] == name]
        if found and not own:
            return
        key = own[-1] if own else object_key(namespace or "", name)
        if (shard := self._shards.shard_of(key)) in self.shards and (own or namespace):
            return
        holder = self._rebalancer.holder_of(shard)
        where = f"ask the replica {holder}" if holder else "no replica holds that now"
        hint = "" if own or namespace else "; if it has a namespace, name that too"
        raise ValueError(f"{key} is in shard {shard}: {where}{hint}")
