"""The Job controller."""

from kcm_controllers.workloads.job.controller import JobController

__all__ = ["JobController"]
