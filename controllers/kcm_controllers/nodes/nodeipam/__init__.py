"""Allocates each node's pod CIDRs from `--cluster-cidr`."""

from kcm_controllers.nodes.nodeipam.allocator import CidrSet
from kcm_controllers.nodes.nodeipam.controller import NodeIPAMController

__all__ = ["CidrSet", "NodeIPAMController"]
