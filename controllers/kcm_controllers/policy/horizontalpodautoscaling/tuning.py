"""The settings that all autoscalers share."""

from typing import NamedTuple


class Tuning(NamedTuple):
    """Times are seconds."""

    sync_period: float = 15
    tolerance: float = 0.1
    downscale_stabilization: float = 300
    cpu_initialization_period: float = 300
    initial_readiness_delay: float = 30
