"""The ReplicationController controller."""

from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.workloads.replicas.controller import ReplicasController
from pyinformer.api.core.v1 import ReplicationController

_OWNERS = SelectorIndex(ReplicationController, lambda controller: controller.spec.selector)


class ReplicationControllerController(ReplicasController[ReplicationController]):
    def __init__(self, *, heeds_deletion_cost: bool = True) -> None:
        super().__init__(
            ReplicationController,
            "replication-controller",
            _OWNERS,
            heeds_deletion_cost=heeds_deletion_cost,
        )
