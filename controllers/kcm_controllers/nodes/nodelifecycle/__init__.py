"""Notices nodes that have gone silent, and taints nodes according to their conditions."""

from kcm_controllers.nodes.nodelifecycle.controller import NodeLifecycleController
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth
from kcm_controllers.nodes.nodelifecycle.monitor import NodeMonitor
from kcm_controllers.nodes.nodelifecycle.silent_nodes import SilentNodeController
from kcm_controllers.nodes.nodelifecycle.zones import EvictionLimits

__all__ = [
    "ClusterHealth",
    "EvictionLimits",
    "NodeLifecycleController",
    "NodeMonitor",
    "SilentNodeController",
]
