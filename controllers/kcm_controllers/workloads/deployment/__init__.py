"""The Deployment controller."""

from kcm_controllers.workloads.deployment.controller import DeploymentController

__all__ = ["DeploymentController"]
