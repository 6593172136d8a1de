"""A real local control plane, simulated nodes, a fault proxy, and replays of recorded traffic."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyinformer.testing.control_plane import ControlPlane
    from pyinformer.testing.errors import ControlPlaneError
    from pyinformer.testing.fault_proxy import FaultProxy
    from pyinformer.testing.faults import ProxiedRequest, hang, lose_reply, refuse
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
    "FaultProxy",
    "MetricsServer",
    "PodBehaviour",
    "Process",
    "ProxiedRequest",
    "RecordingError",
    "Replay",
    "SimulatedNodes",
    "eventually",
    "hang",
    "install_crds",
    "lose_reply",
    "refuse",
]

if not TYPE_CHECKING:
    # Imported on first use, since every run of pytest passes through here to load the plugin.
    _MODULES = {
        "ControlPlane": "control_plane",
        "ControlPlaneError": "errors",
        "FaultProxy": "fault_proxy",
        "MetricsServer": "metrics_server",
        "PodBehaviour": "pod_lifecycle",
        "Process": "process",
        "ProxiedRequest": "faults",
        "RecordingError": "recording",
        "Replay": "replay",
        "SimulatedNodes": "nodes",
        "eventually": "polling",
        "hang": "faults",
        "install_crds": "installing",
        "lose_reply": "faults",
        "refuse": "faults",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
