"""Detects silent nodes, whose heartbeats have stopped, and taints nodes by their conditions."""

from kcm_controllers.nodes.nodelifecycle.controllers import (
    NodeLifecycleController,
    SilentNodeController,
)
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth, EvictionLimits
from kcm_controllers.nodes.nodelifecycle.monitor import NodeMonitor

__all__ = [
    "ClusterHealth",
    "EvictionLimits",
    "NodeLifecycleController",
    "NodeMonitor",
    "SilentNodeController",
]
