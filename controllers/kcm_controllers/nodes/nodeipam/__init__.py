"""Gives each node its range of pod addresses."""

from kcm_controllers.nodes.nodeipam.controller import NodeIPAMController
from kcm_controllers.nodes.nodeipam.pool import Pool

__all__ = ["NodeIPAMController", "Pool"]
