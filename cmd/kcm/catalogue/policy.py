"""The controllers of budgets, quotas and autoscalers."""

from kcm.catalogue.entry import Entry, ForServer, Part, Server
from kcm.options import Options
from kcm_controllers.policy.disruption import DisruptionController, StaleTargetController
from kcm_controllers.policy.horizontalpodautoscaling import (
    AutoscalerController,
    AutoscalerSettings,
    InitialSyncs,
    autoscaler_gauges,
)
from kcm_controllers.policy.pod_resources import Sizing
from kcm_controllers.policy.resourcequota import Metering, ResourceQuotaController
from pyinformer.api.resource.v1 import DeviceClass


def _disruption(_: Options, server: Server) -> list[Part]:
    tracks = server.features["PodObservedGenerationTracking"]
    return [DisruptionController(), StaleTargetController(tracks_generations=tracks)]


def _autoscaler(options: Options, server: Server) -> list[Part]:
    features = server.features
    tuning = AutoscalerSettings(
        sync_period=options.horizontal_pod_autoscaler_sync_period,
        tolerance=options.horizontal_pod_autoscaler_tolerance,
        downscale_stabilization=options.horizontal_pod_autoscaler_downscale_stabilization,
        cpu_initialization_period=options.horizontal_pod_autoscaler_cpu_initialization_period,
        initial_readiness_delay=options.horizontal_pod_autoscaler_initial_readiness_delay,
        own_tolerances=features["HPAConfigurableTolerance"],
        pod_level_requests=features["PodLevelResources"],
        tracks_generations=features["HPAGeneration"],
        wakes_any_zero=features.release < 36,
        marks_own_zero=features.release >= 36 and features["HPAScaleToZero"],
    )
    gauges = [autoscaler_gauges()] if features.release >= 35 else []
    return [AutoscalerController(tuning), InitialSyncs(), *gauges]


def _quotas(options: Options, server: Server) -> ResourceQuotaController:
    features = server.features
    devices = features["DynamicResourceAllocation"] and server.serves(DeviceClass)
    metering = Metering(
        Sizing(features["InPlacePodVerticalScaling"], features["PodLevelResources"]),
        devices,
        # The gate is older, but quotas read it only from 1.35 on.
        extended_devices=devices and features["DRAExtendedResource"] and features.release >= 35,
    )
    workers = options.workers_of("resourcequota") or ResourceQuotaController.WORKERS
    return ResourceQuotaController(
        options.resource_quota_sync_period, workers=workers, metering=metering
    )


ENTRIES = (
    Entry(
        "disruption-controller",
        "disruption",
        ForServer(_disruption),
        account="disruption-controller",
    ),
    Entry(
        "horizontal-pod-autoscaler-controller",
        "horizontalpodautoscaling",
        ForServer(_autoscaler),
    ),
    Entry("resourcequota-controller", "resourcequota", ForServer(_quotas, {DeviceClass: ()})),
)
