"""Fills each aggregating ClusterRole with the rules of the roles that it selects."""

from collections.abc import Iterable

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
    rules = (
        rule
        for selector in map(Selector, selectors)
        for other in others
        if selector.matches(other.metadata.labels)
        for rule in other.rules
    )
    return tuple(dict.fromkeys(rules))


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
        if (rules := aggregated_rules(role, ctx.caches[ClusterRole].list())) != role.rules:
            # With the version, no rule lands on a role that has since ceased to select it.
            metadata = ObjectMeta(
                name=role.name, uid=role.uid, resource_version=role.resource_version
            )
            applied = ClusterRole(metadata=metadata, rules=rules or None)
            await ctx.client.apply(applied, field_manager=_NAME, force=True)
