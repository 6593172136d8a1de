"""The controllers that keep pods running."""

from kcm.catalogue.entry import Entry, ForServer, Part, Server
from kcm.options import Options
from kcm_controllers.workloads.daemonset import DaemonSetController
from kcm_controllers.workloads.deployment import DeploymentController
from kcm_controllers.workloads.replicaset import ReplicaSetController
from kcm_controllers.workloads.replicationcontroller import ReplicationControllerController
from kcm_controllers.workloads.statefulset import StatefulSetController

_TERMINATING = "DeploymentReplicaSetTerminatingReplicas"


def _deployments(_: Options, server: Server) -> Part:
    return DeploymentController(counts_terminating=server.features[_TERMINATING])


def _replica_sets(_: Options, server: Server) -> Part:
    return ReplicaSetController(
        counts_terminating=server.features[_TERMINATING],
        heeds_deletion_cost=server.features["PodDeletionCost"],
    )


def _replication_controllers(_: Options, server: Server) -> Part:
    return ReplicationControllerController(heeds_deletion_cost=server.features["PodDeletionCost"])


def _stateful_sets(_: Options, server: Server) -> list[Part]:
    controller = StatefulSetController(
        heeds_max_unavailable=server.features["MaxUnavailableStatefulSet"],
        # Before 1.34 the gate does not exist, and a revision that kcm can match restarts no pod.
        matches_loosely=server.features["StatefulSetSemanticRevisionComparison"]
        or server.features.release < 34,
    )
    return [controller, controller.gauges]


ENTRIES = (
    Entry(
        "daemonset-controller",
        "daemonset",
        lambda _: DaemonSetController(),
        "daemon-set-controller",
    ),
    Entry("deployment-controller", "deployment", ForServer(_deployments)),
    Entry("replicaset-controller", "replicaset", ForServer(_replica_sets)),
    Entry(
        "replicationcontroller-controller",
        "replicationcontroller",
        ForServer(_replication_controllers),
    ),
    Entry("statefulset-controller", "statefulset", ForServer(_stateful_sets)),
)
