"""Reading a node's Ready condition and its out-of-service taint."""

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Node

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def readiness(node: Node) -> str | None:
    """Returns the status of the Ready condition, or None if the node has never reported one."""
    ready = find_condition(node.status.conditions, "Ready")
    return ready.status if ready else None


def is_ready(node: Node) -> bool:
    return readiness(node) == "True"


def has_out_of_service_taint(node: Node) -> bool:
    return any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints)
