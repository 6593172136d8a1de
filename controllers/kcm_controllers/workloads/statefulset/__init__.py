"""The StatefulSet controller."""

from kcm_controllers.workloads.statefulset.controller import StatefulSetController

__all__ = ["StatefulSetController"]
