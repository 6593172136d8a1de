"""What a node says of its health, and what an operator has said of it."""

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Node

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def readiness(node: Node) -> str | None:
    """The status of the Ready condition; None for a node that has never reported."""
    ready = find_condition(node.status.conditions, "Ready")
    return ready.status if ready else None


def is_ready(node: Node) -> bool:
    return readiness(node) == "True"


def has_out_of_service_taint(node: Node) -> bool:
    return any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints)
