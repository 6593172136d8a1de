"""The ReplicaSet controller."""

from kcm_controllers.workloads.replicas.controller import ReplicasController
from pyinformer.api.apps.v1 import ReplicaSet


class ReplicaSetController(ReplicasController[ReplicaSet]):
    def __init__(self) -> None:
        super().__init__(ReplicaSet, "replicaset-controller")
