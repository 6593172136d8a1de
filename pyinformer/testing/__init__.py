"""A real local control plane, simulated nodes for it, and replays of recorded traffic."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyinformer.testing.control_plane import ControlPlane
    from pyinformer.testing.errors import ControlPlaneError
    from pyinformer.testing.installing import install_crds
    from pyinformer.testing.metrics_server import MetricsServer
    from pyinformer.testing.nodes import SimulatedNodes
    from pyinformer.testing.pod_lifecycle import PodBehaviour
    from pyinformer.testing.polling import eventually
    from pyinformer.testing.process import Process
    from pyinformer.testing.recording import RecordingError
    from pyinformer.testing.replay import Replay

__all__ = [
    "ControlPlane",
    "ControlPlaneError",
    "MetricsServer",
    "PodBehaviour",
    "Process",
    "RecordingError",
    "Replay",
    "SimulatedNodes",
    "eventually",
    "install_crds",
]

if not TYPE_CHECKING:
    # Imported on first use, since every run of pytest passes through here to load the plugin.
    _MODULES = {
        "ControlPlane": "control_plane",
        "ControlPlaneError": "errors",
        "MetricsServer": "metrics_server",
        "PodBehaviour": "pod_lifecycle",
        "Process": "process",
        "RecordingError": "recording",
        "Replay": "replay",
        "SimulatedNodes": "nodes",
        "eventually": "polling",
        "install_crds": "installing",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
