"""Fills each aggregating ClusterRole with the rules of the roles that it selects."""

from collections.abc import Iterable
from functools import partial

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import retry_live
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api import Selector
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole, PolicyRule
from pyinformer.runtime import Caches

_NAME = "clusterrole-aggregation-controller"
_AGGREGATES = "aggregates"


def aggregated_rules(role: ClusterRole, all_roles: Iterable[ClusterRole]) -> tuple[PolicyRule, ...]:
    """Returns the rules ordered by selector, role name and position, without exact duplicates."""
    others = sorted((other for other in all_roles if other.name != role.name), key=lambda r: r.name)
    selectors = role.aggregation_rule.cluster_role_selectors if role.aggregation_rule else ()
    chosen = {
        other.name: other
        for selector in map(Selector, selectors)
        for other in others
        if selector.matches(other.metadata.labels)
    }
    return tuple(dict.fromkeys(rule for other in chosen.values() for rule in other.rules))


def _new_rules(role: ClusterRole, all_roles: list[ClusterRole]) -> ClusterRole | None:
    """Returns the object to apply, or None if the role already has the right rules."""
    if (rules := aggregated_rules(role, all_roles)) == role.rules:
        return None
    # The resourceVersion makes the apply fail if the role's selectors have changed meanwhile.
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
        await retry_live(ctx.client, role, partial(self._aggregate, ctx))

    async def _aggregate(self, ctx: Context, role: ClusterRole) -> None:
        if role.aggregation_rule is None:
            return
        all_roles = ctx.caches[ClusterRole].list()
        size = (
            size_of(all_roles)
            + len(all_roles) * len(role.aggregation_rule.cluster_role_selectors) // 10
        )
        if applied := await decide(size, _new_rules, role, all_roles):
            await ctx.client.apply(applied, field_manager=_NAME, force=True)
