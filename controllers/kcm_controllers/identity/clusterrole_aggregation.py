"""Fills each aggregating ClusterRole with the rules of the roles that it selects."""

from collections.abc import Iterable

from kcm_controllers.common.large_inputs import decide, size_of
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api import Selector
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole, PolicyRule
from pyinformer.runtime import Caches

_NAME = "clusterrole-aggregation-controller"
_AGGREGATES = "aggregates"


def aggregated_rules(role: ClusterRole, everyone: Iterable[ClusterRole]) -> tuple[PolicyRule, ...]:
    """By selector, then by role name, then as listed. Only exact repeats are dropped."""
    others = sorted((other for other in everyone if other.name != role.name), key=lambda r: r.name)
    selectors = role.aggregation_rule.cluster_role_selectors if role.aggregation_rule else ()
    chosen = {
        other.name: other
        for selector in map(Selector, selectors)
        for other in others
        if selector.matches(other.metadata.labels)
    }
    return tuple(dict.fromkeys(rule for other in chosen.values() for rule in other.rules))


def _new_rules(role: ClusterRole, everyone: list[ClusterRole]) -> ClusterRole | None:
    """Returns what to apply, unless the role has its rules."""
    if (rules := aggregated_rules(role, everyone)) == role.rules:
        return None
    # With the version, no rule lands on a role that has since ceased to select it.
    metadata = ObjectMeta(name=role.name, uid=role.uid, resource_version=role.resource_version)
    return ClusterRole(metadata=metadata, rules=rules or None)


def _aggregating(_: ClusterRole, caches: Caches) -> list[str]:
    return [role.key for role in caches[ClusterRole].by_index(_AGGREGATES, True)]


class ClusterRoleAggregationController(Controller[ClusterRole]):
    def __init__(self) -> None:
        super().__init__(
            ClusterRole,
            name=_NAME,
            when=lambda old, new: False,
            watches=[Watch(ClusterRole, _aggregating)],
            indexes=[Index(ClusterRole, _AGGREGATES, lambda r: [r.aggregation_rule is not None])],
        )

    async def reconcile(self, role: ClusterRole, ctx: Context) -> None:
        if role.aggregation_rule is None:
            return
        everyone = ctx.caches[ClusterRole].list()
        size = (
            size_of(everyone)
            + len(everyone) * len(role.aggregation_rule.cluster_role_selectors) // 10
        )
        if applied := await decide(size, _new_rules, role, everyone):
            await ctx.client.apply(applied, field_manager=_NAME, force=True)
