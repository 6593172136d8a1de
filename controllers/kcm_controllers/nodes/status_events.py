"""The Event that both node IPAM and node lifecycle record when a node's state changes."""

from pyinformer import Context
from pyinformer.api.core.v1 import Node


def record_status_change(node: Node, reason: str, ctx: Context) -> None:
    ctx.event(node, reason, f"Node {node.name} status is now: {reason}")
