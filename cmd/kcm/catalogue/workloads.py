"""The controllers that keep pods running."""

from kcm.catalogue.entry import Entry
from kcm_controllers.workloads.daemonset import DaemonSetController
from kcm_controllers.workloads.deployment import DeploymentController
from kcm_controllers.workloads.replicaset import ReplicaSetController
from kcm_controllers.workloads.replicationcontroller import ReplicationControllerController
from kcm_controllers.workloads.statefulset import StatefulSetController

ENTRIES = (
    Entry(
        "daemonset-controller",
        "daemonset",
        lambda _: DaemonSetController(),
        "daemon-set-controller",
    ),
    Entry("deployment-controller", "deployment", lambda _: DeploymentController()),
    Entry("replicaset-controller", "replicaset", lambda _: ReplicaSetController()),
    Entry(
        "replicationcontroller-controller",
        "replicationcontroller",
        lambda _: ReplicationControllerController(),
    ),
    Entry("statefulset-controller", "statefulset", lambda _: StatefulSetController()),
)
