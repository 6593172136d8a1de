"""A real local control plane, and simulated nodes for it. Needs the `testing` extra."""

from pyinformer.testing.control_plane import ControlPlane
from pyinformer.testing.errors import ControlPlaneError
from pyinformer.testing.nodes import SimulatedNodes
from pyinformer.testing.pod_lifecycle import PodBehaviour
from pyinformer.testing.process import Process

__all__ = ["ControlPlane", "ControlPlaneError", "PodBehaviour", "Process", "SimulatedNodes"]
