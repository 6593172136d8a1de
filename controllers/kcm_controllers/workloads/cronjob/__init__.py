"""The CronJob controller."""

from kcm_controllers.workloads.cronjob.controller import CronJobController

__all__ = ["CronJobController"]
