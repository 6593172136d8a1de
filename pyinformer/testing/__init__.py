"""A real local control plane, simulated nodes, faults to test against, and replays of traffic."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyinformer.testing.control_plane.control_plane import ControlPlane
    from pyinformer.testing.control_plane.errors import ControlPlaneError
    from pyinformer.testing.control_plane.process import Process
    from pyinformer.testing.crds import install_crds
    from pyinformer.testing.faults.proxy import FaultProxy, ProxiedRequest, hang, lose_reply, refuse
    from pyinformer.testing.kubelet.nodes import SimulatedNodes
    from pyinformer.testing.kubelet.pod_status import PodBehaviour
    from pyinformer.testing.metrics_server import MetricsServer
    from pyinformer.testing.perturbation.report import ResilienceReport
    from pyinformer.testing.perturbation.resilience import assert_resilient
    from pyinformer.testing.polling import eventually
    from pyinformer.testing.reconciling import ReconcileWrite, reconcile_once
    from pyinformer.testing.replay.recording import RecordingError
    from pyinformer.testing.replay.replay import Replay
    from pyinformer.testing.round_trip import assert_round_trip

__all__ = [
    "ControlPlane",
    "ControlPlaneError",
    "FaultProxy",
    "MetricsServer",
    "PodBehaviour",
    "Process",
    "ProxiedRequest",
    "ReconcileWrite",
    "RecordingError",
    "Replay",
    "ResilienceReport",
    "SimulatedNodes",
    "assert_resilient",
    "assert_round_trip",
    "eventually",
    "hang",
    "install_crds",
    "lose_reply",
    "reconcile_once",
    "refuse",
]

if not TYPE_CHECKING:
    # Imported on first use, since every run of pytest passes through here to load the plugin.
    _MODULES = {
        "ControlPlane": "control_plane.control_plane",
        "ControlPlaneError": "control_plane.errors",
        "FaultProxy": "faults.proxy",
        "MetricsServer": "metrics_server",
        "PodBehaviour": "kubelet.pod_status",
        "Process": "control_plane.process",
        "ProxiedRequest": "faults.proxy",
        "ReconcileWrite": "reconciling",
        "RecordingError": "replay.recording",
        "Replay": "replay.replay",
        "ResilienceReport": "perturbation.report",
        "SimulatedNodes": "kubelet.nodes",
        "assert_resilient": "perturbation.resilience",
        "assert_round_trip": "round_trip",
        "eventually": "polling",
        "hang": "faults.proxy",
        "install_crds": "crds",
        "lose_reply": "faults.proxy",
        "reconcile_once": "reconciling",
        "refuse": "faults.proxy",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
