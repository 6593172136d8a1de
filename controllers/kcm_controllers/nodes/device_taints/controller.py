"""Deletes a pod once it has used a tainted device for longer than its claim tolerates."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import get_live, write_if
from kcm_controllers.common.pods import is_active
from kcm_controllers.common.resource_claims import CLAIMS_BY_CONSUMER
from kcm_controllers.nodes.device_taints import taints
from kcm_controllers.nodes.device_taints.taints import Cause, Source
from kcm_controllers.nodes.eviction import MAX_WAIT, EvictionMetrics, mark_and_delete
from pyinformer import Client, Context, Controller, Watch
from pyinformer.api.core.v1 import Pod, PodCondition
from pyinformer.api.resource.v1 import DeviceTaintRule, ResourceClaim, ResourceSlice
from pyinformer.runtime import Caches

log = logging.getLogger("pyinformer.kcm")

NAME = "device-taint-eviction-controller"
_EVENT = "DeviceTaintManagerEviction"
_WHY = PodCondition(
    reason="DeletionByDeviceTaintManager",
    message="Device Taint manager: deleting due to NoExecute taint",
)
_STALE_CACHE_WAIT = 2
_METRICS = EvictionMetrics("device_taint_eviction_controller")


def spec_changed(old: Source | None, new: Source | None) -> bool:
    if old is None or new is None:
        return True
    return old.uid != new.uid or old.spec.to_json() != new.spec.to_json()


def _if_it_has_claims(pod: Pod, caches: Caches) -> Iterable[str]:
    has_claims = caches[ResourceClaim].count_by_index(CLAIMS_BY_CONSUMER.name, pod.uid)
    return (pod.key,) if has_claims else ()


class DeviceEvictionController(Controller[Pod]):
    """Queues only the pods that a claim is reserved for, or that were to be evicted.

    Without a class for `rules`, only the taints in ResourceSlices count.
    """

    def __init__(self, rules: type[DeviceTaintRule] | None) -> None:
        self.evicted = Counter[str]()
        """How many pods each rule has evicted in this process, by its UID."""
        self._rules = taints.rule_index(rules) if rules else None
        self._pending: dict[str, str] = {}
        """The UID of each pod that is to be evicted, by its key."""
        watches: list[Watch[Any]] = [
            Watch(Pod, _if_it_has_claims),
            Watch(ResourceClaim, self._affected_consumers),
            Watch(ResourceSlice, self._users_of_pool, when=spec_changed),
            *([Watch(rules, self._users_selected, when=self._notes_rule)] if rules else []),
        ]
        super().__init__(
            Pod,
            name=NAME,
            when=lambda old, _: old is not None and old.key in self._pending,
            watches=watches,
            indexes=[
                *(CLAIMS_BY_CONSUMER, taints.CLAIMS_BY_POOL),
                *(taints.SLICES_BY_POOL, taints.TAINTED_SLICES),
                *([self._rules] if self._rules else []),
            ],
            workers=8,
        )
        _METRICS.show()

    def _affected_consumers(self, claim: ResourceClaim, caches: Caches) -> list[str]:
        is_tainted = any(taints.causes_of(claim, self._rules, caches))
        return [key for key in taints.consumer_keys(claim) if is_tainted or key in self._pending]

    def _users_of_pool(self, changed: ResourceSlice, caches: Caches) -> list[str]:
        """A slice without taints matters too, since it may outdate one that has some."""
        pool = taints.pool_of(changed)
        tainted = caches[ResourceSlice].count_by_index(taints.TAINTED_SLICES.name, pool)
        if not (tainted or taints.has_taints(changed)):
            return []
        claims = caches[ResourceClaim].by_index(taints.CLAIMS_BY_POOL.name, pool)
        return [key for claim in claims for key in taints.consumer_keys(claim)]

    def _notes_rule(self, old: DeviceTaintRule | None, new: DeviceTaintRule | None) -> bool:
        if old is not None and (new is None or new.uid != old.uid):
            del self.evicted[old.uid]
        if (is_changed := spec_changed(old, new)) and new and taints.has_unknown_selectors(new):
            log.warning("ignoring the DeviceTaintRule %s, which selects by class or CEL", new.name)
        return is_changed

    def _users_selected(self, rule: DeviceTaintRule, caches: Caches) -> list[str]:
        selection = taints.selection_of(rule)
        if selection is None or rule.spec.taint.effect != taints.EVICTING:
            return []
        claims = taints.claims_selected(selection, caches)
        return [key for claim in claims for key in taints.consumer_keys(claim)]

    async def deleted(self, key: str, ctx: Context) -> None:
        self._pending.pop(key, None)

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if not is_active(pod):
            self._pending.pop(pod.key, None)
            return
        claims = ctx.caches[ResourceClaim].by_index(CLAIMS_BY_CONSUMER.name, pod.uid)
        size = size_of([pod], claims) * len(claims)  # Each claim is looked for in the pod's spec.
        if not (causes := await decide(size, self._causes, pod, claims, ctx.caches)):
            if self._pending.pop(pod.key, None) == pod.uid:
                ctx.event(pod, _EVENT, "Cancelling deletion")
            return
        self._pending[pod.key] = pod.uid
        first = min(causes, key=lambda each: each.deadline)
        if (left := first.deadline - ctx.now().timestamp()) > 0:
            ctx.requeue_after(min(left, MAX_WAIT))
        elif not await _server_agrees(first, pod, ctx.client):
            ctx.requeue_after(_STALE_CACHE_WAIT)
        else:
            ctx.event(pod, _EVENT, "Marking for deletion")
            if await write_if(ctx.client, pod, is_active, partial(_evict, ctx)):
                _METRICS.count(ctx.now().timestamp() - first.deadline)
                sources = {c.source.uid for c in causes if isinstance(c.source, DeviceTaintRule)}
                self.evicted.update(sources)
                ctx.log.info("evicted for the tainted device %s", first.device.device)
            self._pending.pop(pod.key, None)

    def _causes(self, pod: Pod, claims: list[ResourceClaim], caches: Caches) -> list[Cause]:
        by_claim = ((each, list(taints.causes_of(each, self._rules, caches))) for each in claims)
        return [c for claim, found in by_claim if found and taints.uses(pod, claim) for c in found]


async def _evict(ctx: Context, pod: Pod, version: str | None) -> bool:
    return await mark_and_delete(pod, version, _WHY, ctx)


async def _server_agrees(cause: Cause, pod: Pod, client: Client) -> bool:
    """Reads the claim and the taint's source, since either may have changed unseen."""
    claim, source = await get_live(client, cause.claim), await get_live(client, cause.source)
    if claim is None or source is None or cause.device not in taints.devices_of(claim):
        return False
    moments = (taints.deadline(t, cause.device) for t in taints.taints_in(source, cause.device))
    return cause.deadline in moments and any(c.uid == pod.uid for c in claim.status.reserved_for)
