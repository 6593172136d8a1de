"""A real local control plane, simulated nodes for it, and replays of recorded traffic."""

from pyinformer.testing.control_plane import ControlPlane
from pyinformer.testing.errors import ControlPlaneError
from pyinformer.testing.installing import install_crds
from pyinformer.testing.nodes import SimulatedNodes
from pyinformer.testing.pod_lifecycle import PodBehaviour
from pyinformer.testing.polling import eventually
from pyinformer.testing.process import Process
from pyinformer.testing.recording import RecordingError
from pyinformer.testing.replay import Replay

__all__ = [
    "ControlPlane",
    "ControlPlaneError",
    "PodBehaviour",
    "Process",
    "RecordingError",
    "Replay",
    "SimulatedNodes",
    "eventually",
    "install_crds",
]
