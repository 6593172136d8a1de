"""The DaemonSet controller."""

from kcm_controllers.workloads.daemonset.controller import DaemonSetController

__all__ = ["DaemonSetController"]
