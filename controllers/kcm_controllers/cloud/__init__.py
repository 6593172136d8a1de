"""The controllers that work through a cloud provider, and what a provider is."""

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
