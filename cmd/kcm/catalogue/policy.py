"""The controllers of budgets, quotas and autoscalers."""

from kcm.catalogue.entry import Entry
from kcm.options import Options
from kcm_controllers.policy.disruption import DisruptionController, StaleTargetController
from kcm_controllers.policy.horizontalpodautoscaling import (
    AutoscalerController,
    AutoscalerSettings,
    InitialSyncs,
)
from kcm_controllers.policy.resourcequota import ResourceQuotaController


def _autoscaler(options: Options) -> AutoscalerController:
    tuning = AutoscalerSettings(
        sync_period=options.horizontal_pod_autoscaler_sync_period,
        tolerance=options.horizontal_pod_autoscaler_tolerance,
        downscale_stabilization=options.horizontal_pod_autoscaler_downscale_stabilization,
        cpu_initialization_period=options.horizontal_pod_autoscaler_cpu_initialization_period,
        initial_readiness_delay=options.horizontal_pod_autoscaler_initial_readiness_delay,
    )
    return AutoscalerController(tuning)


def _quotas(options: Options) -> ResourceQuotaController:
    workers = options.workers_of("resourcequota") or ResourceQuotaController.WORKERS
    return ResourceQuotaController(options.resource_quota_sync_period, workers=workers)


ENTRIES = (
    Entry(
        "disruption-controller",
        "disruption",
        lambda _: [DisruptionController(), StaleTargetController()],
        account="disruption-controller",
    ),
    Entry(
        "horizontal-pod-autoscaler-controller",
        "horizontalpodautoscaling",
        lambda options: [_autoscaler(options), InitialSyncs()],
    ),
    Entry("resourcequota-controller", "resourcequota", _quotas),
)
