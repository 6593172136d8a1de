"""The cloud controllers, and the interface that a cloud provider implements."""

from kcm_controllers.cloud.provider import (
    CloudError,
    LoadBalancers,
    Machine,
    Machines,
    Provider,
    Route,
    Routes,
)

__all__ = ["CloudError", "LoadBalancers", "Machine", "Machines", "Provider", "Route", "Routes"]
