"""One replica of a sharded manager, as the running manager sees it."""

import asyncio
from collections.abc import Sequence

import anyio

from pyinformer.api import Resource, ResourceType
from pyinformer.api.kinds import object_key
from pyinformer.cache.informer import wait_for_all
from pyinformer.client.internal import fenced, unthrottled
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.shards import HeldShards
from pyinformer.runtime.controller.controller import spec_of
from pyinformer.runtime.controller.daemons import Daemon
from pyinformer.runtime.controller.tasks import requirements_of
from pyinformer.runtime.manager.sharding.choice_of_hash import prefers_ranges
from pyinformer.runtime.manager.sharding.member import Member
from pyinformer.runtime.manager.sharding.rebalancing import Rebalancer
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe.explain import Explained
from pyinformer.runtime.observe.metrics import Metrics

_SYNC_BEFORE_JOINING = 15.0


def partial_kinds(spec: ManagerSpec) -> set[type[Resource]]:
    """The kinds that are only ever looked up in the namespace of the key that is reconciled."""
    local: set[type[Resource]] = set()
    whole = {*spec.reads}
    for added in spec.controllers.values():
        kind, declared = added.controller.kind, spec_of(added.controller)
        is_own = spec.own_class(kind) is not None
        is_namespaced = spec.names(kind).namespaced if is_own else kind.resource_type.namespaced
        own = {kind, *(each.kind for each in declared.owns if is_namespaced)}
        local |= own
        whole |= {*declared.requirements.kinds} - own
        whole |= {*declared.options.get("reads", ()), *(each.kind for each in declared.watches)}
        whole |= {each.kind for each in declared.options.get("indexes", ())}
    for task in (added.task for added in spec.tasks.values()):
        kinds = {*requirements_of(task).kinds}
        if isinstance(task, Daemon):
            local.add(task.kind)
            kinds = kinds - {task.kind} | {*task.options.get("reads", ())}
        whole |= kinds | {each.kind for each in requirements_of(task).indexes}
    return local - whole


class Replica:
    def __init__(
        self,
        sharding: Sharding,
        member: Member,
        spec: ManagerSpec,
        cluster: Cluster,
        metrics: Metrics,
        elected: asyncio.Event,
    ) -> None:
        by_namespace = self._by_namespace = sharding.by == "namespace"
        partial = partial_kinds(spec) if by_namespace else ()
        self.shards = HeldShards(
            sharding.shards, by_namespace, partial, member.fence, lambda: member.is_leading
        )
        cluster.store_only(self.shards)
        member.on_hash_chosen = self._use_hash
        self._shared_out = {*partial, *(each.controller.kind for each in spec.controllers.values())}
        client = fenced(unthrottled(cluster.client), member.fence)
        self.rebalancer = Rebalancer(
            client, member, sharding, self.shards, elected, metrics, spec.shutdown_timeout
        )
        self._member = member
        self._cluster = cluster
        self._synced = asyncio.Event()
        self._retry_period = sharding.retry_period

    async def announce_when_synced(self) -> None:
        await wait_for_all([*self._cluster.informers.values()], None)
        self._member.has_synced = True
        self._synced.set()

    def _use_hash(self, in_ranges: bool) -> None:
        self.shards.are_ranges = in_ranges

    async def wait_until_it_may_join(self) -> None:
        await self._wait_until_able()
        if self._by_namespace:  # The server cannot hash a name.
            scopes = {kind: self._cluster.synced_scopes(kind) for kind in self._shared_out}
            in_ranges = await prefers_ranges(self._cluster.client, scopes, self.shards.count)
            self._member.choose_hash(in_ranges=in_ranges)

    async def _wait_until_able(self) -> None:
        """A replica that lacks a CRD or a permission must take no shard from one that works.

        If none works, it joins all the same, so that its other controllers run.
        """
        patience = _SYNC_BEFORE_JOINING
        while True:
            with anyio.move_on_after(patience):
                await self._synced.wait()
            if self._synced.is_set() or not self.rebalancer.may_have_working_member:
                return
            patience = self._retry_period

    def summary(self) -> str:
        """The line for /readyz."""
        held = " ".join(map(str, sorted(self.shards.terms))) or "none"
        return f"replica {self._member.identity}, shards of {self.shards.count}: {held}"

    def check_is_the_one_to_ask(
        self, found: Sequence[Explained], kind: ResourceType, namespace: str | None, name: str
    ) -> None:
        """Raises `ValueError` with the replica to ask, unless `found` is the answer."""
        own = [each.key for each in found if each.kind == kind.kind]
        own = [key for key in own if key.rpartition("/")[2] == name]
        if found and not own:
            return
        key = own[-1] if own else object_key(namespace or "", name)
        if (shard := self.shards.shard_of(key)) in self.shards.terms and (own or namespace):
            return
        holder = self.rebalancer.holder_of(shard)
        where = f"ask the replica {holder}" if holder else "no replica holds that now"
        hint = "" if own or namespace else "; if it has a namespace, name that too"
        raise ValueError(f"{key} is in shard {shard}: {where}{hint}")
