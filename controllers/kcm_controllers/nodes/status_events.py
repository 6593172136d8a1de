"""The Event by which the node controllers report a change of state."""

from pyinformer import Context
from pyinformer.api.core.v1 import Node


def report_status(node: Node, reason: str, ctx: Context) -> None:
    ctx.event(node, reason, f"Node {node.name} status is now: {reason}")
