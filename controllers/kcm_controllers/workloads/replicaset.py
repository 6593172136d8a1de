"""The ReplicaSet controller."""

from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.workloads.replicas.controller import ReplicasController
from pyinformer import Context, Index
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod

_SIBLINGS = "by-controller-uid"
_OWNERS = SelectorIndex(ReplicaSet, lambda replica_set: replica_set.spec.selector)


def _controller_uid(replica_set: ReplicaSet) -> list[str]:
    return [replica_set.controller_ref.uid] if replica_set.controller_ref else []


class ReplicaSetController(ReplicasController[ReplicaSet]):
    def __init__(self) -> None:
        siblings = Index(ReplicaSet, _SIBLINGS, _controller_uid)
        super().__init__(ReplicaSet, "replicaset-controller", _OWNERS, siblings)

    def related_pods(self, owner: ReplicaSet, ctx: Context) -> list[Pod]:
        """Returns the pods of all ReplicaSets that share this one's controller, such as a
        Deployment.
        """
        if owner.controller_ref is None:
            return []
        siblings = ctx.caches[ReplicaSet].by_index(_SIBLINGS, owner.controller_ref.uid)
        return [pod for each in siblings for pod in ctx.caches.owned(Pod, each)]
