"""The ReplicaSet controller."""

from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.workloads.replicas.controller import ReplicasController
from kcm_controllers.workloads.replicas.decisions import count_terminating
from pyinformer import Context, Index
from pyinformer.api import Model
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod

_SIBLINGS = "by-controller-uid"
_OWNERS = SelectorIndex(ReplicaSet, lambda replica_set: replica_set.spec.selector)


def _controller_uid(replica_set: ReplicaSet) -> list[str]:
    return [replica_set.controller_ref.uid] if replica_set.controller_ref else []


class ReplicaSetController(ReplicasController[ReplicaSet]):
    def __init__(
        self, *, counts_terminating: bool = False, heeds_deletion_cost: bool = True
    ) -> None:
        siblings = Index(ReplicaSet, _SIBLINGS, _controller_uid)
        super().__init__(
            ReplicaSet,
            "replicaset-controller",
            _OWNERS,
            siblings,
            heeds_deletion_cost=heeds_deletion_cost,
        )
        self._counts_terminating = counts_terminating

    def pods_to_count(self, owner: ReplicaSet, ctx: Context) -> list[Pod]:
        return ctx.caches.owned(Pod, owner) if self._counts_terminating else []

    def with_counts(self, status: Model, owner: ReplicaSet, pods: list[Pod]) -> Model:
        """A count that is no longer kept is removed, since it would stay wrong."""
        count = count_terminating(owner, pods) if self._counts_terminating else None
        if count is None and owner.status.terminating_replicas is None:
            return status
        return status.replace(terminating_replicas=count)

    def related_pods(self, owner: ReplicaSet, ctx: Context) -> list[Pod]:
        """Returns the pods of all ReplicaSets that share this one's controller, such as a
        Deployment.
        """
        if owner.controller_ref is None:
            return []
        siblings = ctx.caches[ReplicaSet].by_index(_SIBLINGS, owner.controller_ref.uid)
        return [pod for each in siblings for pod in ctx.caches.owned(Pod, each)]
