"""One replica's membership: joining, renewing and leaving. It runs on the side loop."""

import asyncio
import logging
import math
import re
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pyinformer.api import DecodeError
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Client, Conflict, Invalid, KubernetesError, NotFound
from pyinformer.runtime.manager.election import LeaderElector
from pyinformer.runtime.manager.sharding.assignment import TASKS
from pyinformer.runtime.manager.sharding.settings import Sharding, group_election, group_identity
from pyinformer.runtime.observe.stalls import StallMonitor
from pyinformer.runtime.settings import utc_now

log = logging.getLogger("pyinformer.sharding")

SYNCING = "pyinformer/syncing"
"""This annotation is on the Lease of a member until all its caches have synced."""

_ROLLOUT_DURATIONS = 8
"""For so many of a Lease's durations, replicas with the other hash are expected to go."""
_NOBODY = {"holderIdentity": "", "leaseDurationSeconds": 1}


@dataclass(frozen=True)
class LeaseNames:
    """The names of a sharded manager's Leases. Replicas of different releases share them."""

    name: str
    namespace: str

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.name, "app.kubernetes.io/component": "sharding"}

    def metadata(self, name: str, version: str = "") -> ObjectMeta:
        return ObjectMeta(
            name=name,
            namespace=self.namespace,
            labels=self.labels,
            resource_version=version or None,
        )

    def of_member(self, identity: str) -> str:
        return f"{self.name}-member-{identity}"

    def of_shard(self, shard: int) -> str:
        return f"{self.name}-tasks" if shard == TASKS else f"{self.name}-shard-{shard}"

    def member_in(self, lease: Lease) -> str | None:
        prefix = self.of_member("")
        return lease.name.removeprefix(prefix) if lease.name.startswith(prefix) else None

    def shard_in(self, lease: Lease) -> int | None:
        number = lease.name.rpartition("-")[2]
        shard = int(number) if number.isdecimal() else TASKS
        return shard if lease.name == self.of_shard(shard) else None


class Member(LeaderElector):
    """An elector for the manager's Lease that renews the replica's own Lease in the same step.

    So `is_leading` and `fence` hold only while both are fresh.
    """

    def __init__(
        self, client: Client, sharding: Sharding, default_name: str, stalls: StallMonitor
    ) -> None:
        super().__init__(client, group_election(sharding), default_name, stalls)
        host = re.sub(r"[^a-z0-9]", "-", socket.gethostname().lower())[:63].strip("-")
        # A replica that has left never comes back under the same identity.
        self.identity = f"{host or 'replica'}-{uuid.uuid4().hex[:8]}"
        self.names = LeaseNames(self.name, self._namespace)
        self._own_name = self.names.of_member(self.identity)
        self._has_joined = self._says_syncing = False
        self.has_synced = False
        self._sharding = sharding
        self._in_ranges = False
        self._gives_in_at = math.inf
        self.on_hash_chosen: Callable[[bool], None] = lambda in_ranges: None

    def choose_hash(self, *, in_ranges: bool) -> None:
        """Call this only before the replica has joined."""
        self._in_ranges = in_ranges
        self._identity = group_identity(self._sharding, in_ranges=in_ranges)
        self._gives_in_at = self._clock() + _ROLLOUT_DURATIONS * self._settings.lease_duration
        self.on_hash_chosen(in_ranges)

    def _adopt_lasting_hash(self) -> None:
        """Either hash works on any server, so a replica need not stand by for ever over it."""
        other = group_identity(self._sharding, in_ranges=not self._in_ranges)
        if self._holder == other and self._clock() > self._gives_in_at:
            log.info("the replicas of %s are staying, so it joins them", other)
            self.choose_hash(in_ranges=not self._in_ranges)

    async def acquire(self) -> None:
        await super().acquire()
        self._has_joined = True
        log.info("joined as %s", self.identity)

    async def _claim(self) -> bool:
        if not self._has_joined:
            self._adopt_lasting_hash()
            # A conflict is most likely another replica's renewal. The renewal below will tell.
            with suppress(Conflict):
                if not await super()._claim():
                    return False
            duration = math.ceil(self._settings.lease_duration)
            spec = LeaseSpec(holder_identity=self.identity, lease_duration_seconds=duration)
            self._says_syncing = not self.has_synced
            notes = {SYNCING: "true"} if self._says_syncing else None
            metadata = self.names.metadata(self._own_name).replace(annotations=notes)
            own = Lease(metadata=metadata, spec=spec)
            await self._client.apply(own, field_manager="pyinformer", force=True)
        try:
            # One after the other, two slow writes would not fit into the time for an attempt.
            renewals = (self._own_name, self.identity), (self.name, self._identity)
            own_outcome, shared = await asyncio.gather(
                *(self._renew(*each) for each in renewals), return_exceptions=True
            )
            if isinstance(own_outcome, BaseException):
                raise own_outcome
            if isinstance(shared, BaseException):
                raise shared
            self._observe(shared)
            if self._says_syncing and self.has_synced:
                patch = {"metadata": {"annotations": {SYNCING: None}}}
                await self._client.patch(Lease, self._own_name, patch, namespace=self._namespace)
                self._says_syncing = False
        except (Invalid, NotFound):
            if self._has_joined:  # It was evicted, or a Lease was deleted or taken.
                self._deadline, self._seen = -math.inf, None
            return False
        return True

    async def _renew(self, name: str, holder: str) -> Lease:
        """Unlike an update, this does not conflict with the other replicas' renewals."""
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": holder},
            {"op": "add", "path": "/spec/renewTime", "value": f"{utc_now():%FT%T.%fZ}"},
        ]
        return await self._client.patch(Lease, name, patch, namespace=self._namespace, type="json")

    async def release(self) -> None:
        """Frees all its shards with one write. Call it only when all work has ended."""
        self._deadline = -math.inf
        if not self._has_claimed:
            return
        client, where = self._client, self._namespace
        try:
            async with asyncio.timeout(self._timeout):
                with suppress(NotFound):
                    await client.patch(Lease, self._own_name, {"spec": _NOBODY}, namespace=where)
                log.info("left as %s", self.identity)
                await self._release_if_last()
        except (KubernetesError, DecodeError, TimeoutError) as error:
            log.warning("its Leases are left to expire: %s", str(error) or "no answer")

    async def _release_if_last(self) -> None:
        """A replica that joins after the list renews the Lease, which makes this write conflict."""
        if (lease := await self._read()) is None or self._holder != self._identity:
            return
        others = await self._client.list(
            Lease, namespace=self._namespace, selector=self.names.labels
        )
        if not any(self.names.member_in(each) and each.spec.holder_identity for each in others):
            with suppress(Conflict):
                await self._client.replace(lease.merge({"spec": _NOBODY}))
