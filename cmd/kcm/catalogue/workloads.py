"""The controllers that keep pods running."""

from kcm.catalogue.entry import Entry
from kcm_controllers.workloads.deployment import DeploymentController
from kcm_controllers.workloads.replicaset import ReplicaSetController
from kcm_controllers.workloads.replicationcontroller import ReplicationControllerController

ENTRIES = (
    Entry("deployment-controller", "deployment", lambda _: DeploymentController()),
    Entry("replicaset-controller", "replicaset", lambda _: ReplicaSetController()),
    Entry(
        "replicationcontroller-controller",
        "replicationcontroller",
        lambda _: ReplicationControllerController(),
    ),
)
