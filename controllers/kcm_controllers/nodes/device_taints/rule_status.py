"""A DeviceTaintRule's `EvictionInProgress` condition, with the Go binary's reasons and messages."""

from collections.abc import Mapping
from typing import NamedTuple

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.pods import is_active
from kcm_controllers.common.writes import unless_gone
from kcm_controllers.nodes.device_taints import taints
from kcm_controllers.nodes.device_taints.controller import NAME, spec_changed
from pyinformer import Context, Controller
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import Condition, ObjectMeta
from pyinformer.api.resource.v1 import (
    DeviceTaintRule,
    DeviceTaintRuleStatus,
    ResourceClaim,
    ResourceSlice,
)
from pyinformer.runtime import Caches

_TYPE = "EvictionInProgress"
_PERIOD = 10


class Reach(NamedTuple):
    """What a rule selects, and whom it would evict if its effect were NoExecute."""

    published: int = 0
    allocated: int = 0
    pods: int = 0
    namespaces: int = 0


def _reach_of(rule: DeviceTaintRule, caches: Caches) -> Reach:
    if (selection := taints.selection_of(rule)) is None:
        return Reach()
    allocated, pods = 0, dict[str, str]()
    for claim in {each.key: each for each in taints.claims_selected(selection, caches)}.values():
        held = taints.devices_of(claim)
        devices = [d for d in held if taints.selects(selection, d.driver, d.pool, d.device)]
        allocated += len(devices)
        if any(taints.deadline(rule.spec.taint, each) is not None for each in devices):
            users = filter(None, map(caches[Pod].get, taints.consumer_keys(claim)))
            pods |= {p.key: p.namespace for p in users if is_active(p) and taints.uses(p, claim)}
    published = 0 if rule.spec.taint.effect == taints.EVICTING else _published(selection, caches)
    return Reach(published, allocated, len(pods), len(set(pods.values())))


def _published(selection: taints.Selection, caches: Caches) -> int:
    pools = {taints.pool_of(each) for each in caches[ResourceSlice].list()}
    return sum(
        taints.selects(selection, *pool, device.name)
        for pool in pools
        if taints.selects(selection, *pool)
        for each in taints.current_slices(pool, caches)
        for device in each.spec.devices
    )


def _counted(count: int, one: str, several: str = "") -> str:
    return f"1 {one}" if count == 1 else f"{count} {several or one + 's'}"


def condition_for(effect: str, reach: Reach, evicted: int) -> tuple[str, str, str]:
    """Returns the condition's status, reason and message."""
    where = _counted(reach.namespaces, "namespace", "different namespaces")
    status, sentences = "False", []
    if effect == taints.EVICTING and reach.pods:
        status, reason = "True", "PodsPendingEviction"
        sentences = [f"{_counted(reach.pods, 'pod needs', 'pods need')} to be evicted in {where}."]
    elif effect == taints.EVICTING:
        reason = "Completed" if evicted else "NotStarted"
    elif effect == "None":
        reason = "NoEffect"
        sentences = [
            f"{_counted(reach.published, 'published device')} selected.",
            f"{_counted(reach.allocated, 'allocated device')} selected.",
            f"{_counted(reach.pods, 'pod')} would be evicted in {where}",
            "if the effect was NoExecute.",
            "This information will not be updated again.",
            "Recreate the DeviceTaintRule to trigger an update.",
        ]
    else:
        reason, sentences = "OtherEffect", ["Eviction only happens for the NoExecute effect."]
    if evicted:
        sentences.append(f"{_counted(evicted, 'pod')} evicted since starting the controller.")
    return status, reason, " ".join(sentences)


class RuleStatusController(Controller[DeviceTaintRule]):
    """Reports when a rule's spec changes, and for an evicting rule every `period` seconds.

    `evicted` is the eviction controller's count for each rule's UID.
    """

    def __init__(
        self, kind: type[DeviceTaintRule], evicted: Mapping[str, int], period: float = _PERIOD
    ) -> None:
        super().__init__(
            kind,
            name="device-taint-rule-status",
            when=spec_changed,
            reads=[Pod, ResourceClaim, ResourceSlice],
            indexes=[taints.CLAIMS_BY_POOL, taints.SLICES_BY_POOL],
            workers=1,
        )
        self._evicted = evicted
        self._period = period

    async def reconcile(self, rule: DeviceTaintRule, ctx: Context) -> None:
        effect, generation = rule.spec.taint.effect, rule.metadata.generation
        old = find_condition(rule.status.conditions, _TYPE)
        current = old if old and old.observed_generation == generation else None
        if effect == taints.EVICTING:
            ctx.requeue_after(self._period)
        elif current:
            return
        # A claim may have 256 pods, and a slice 128 devices.
        size = 10 * (len(ctx.caches[ResourceClaim]) + len(ctx.caches[ResourceSlice]))
        reach = await decide(size, _reach_of, rule, ctx.caches)
        status, reason, message = condition_for(effect, reach, self._evicted.get(rule.uid, 0))
        # What an earlier process has completed stays so, although this one has evicted nothing.
        if current and (
            (current.reason, current.message) == (reason, message)
            or (current.reason, reason) == ("Completed", "NotStarted")
        ):
            return
        condition = Condition(
            type=_TYPE,
            status=status,
            reason=reason,
            message=message,
            observed_generation=generation,
            last_transition_time=ctx.now(),
        )
        applied = self.kind(
            metadata=ObjectMeta(name=rule.name, uid=rule.uid),
            status=DeviceTaintRuleStatus(conditions=[condition]),
        )
        with unless_gone(rule):
            await ctx.client.apply(applied, field_manager=NAME, force=True, subresource="status")
