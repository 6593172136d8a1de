"""The controllers of budgets, quotas and autoscalers."""

from argparse import ArgumentParser, Namespace

from kcm.catalogue.entry import Entry
from kcm.flag_types import duration, number, period
from kcm_controllers.policy.disruption import DisruptionController, StaleTargetController
from kcm_controllers.policy.horizontalpodautoscaling import AutoscalerController, FirstSyncs, Tuning
from kcm_controllers.policy.resourcequota import ResourceQuotaController


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--resource-quota-sync-period",
        type=duration,
        default=300,
        metavar="DURATION",
        help="how often each quota is recounted without a cause; 0 is never (default: 5m)",
    )
    for name, value_type, default, meaning in (
        ("sync-period", period, "15s", "how often each autoscaler reads its metrics"),
        ("tolerance", number(float, 0), "0.1", "the share by which a metric may miss its target"),
        ("downscale-stabilization", duration, "5m", "how long a higher recommendation holds"),
        ("cpu-initialization-period", duration, "5m", "how long a new pod's CPU use is suspect"),
        ("initial-readiness-delay", duration, "30s", "a pod unready this early was never ready"),
    ):
        parser.add_argument(
            f"--horizontal-pod-autoscaler-{name}",
            type=value_type,
            default=default,
            metavar="SHARE" if name == "tolerance" else "DURATION",
            help=f"{meaning} (default: {default})",
        )


def _autoscaler(flags: Namespace) -> AutoscalerController:
    tuning = Tuning(
        sync_period=flags.horizontal_pod_autoscaler_sync_period,
        tolerance=flags.horizontal_pod_autoscaler_tolerance,
        downscale_stabilization=flags.horizontal_pod_autoscaler_downscale_stabilization,
        cpu_initialization_period=flags.horizontal_pod_autoscaler_cpu_initialization_period,
        initial_readiness_delay=flags.horizontal_pod_autoscaler_initial_readiness_delay,
    )
    return AutoscalerController(tuning)


def _quotas(flags: Namespace) -> ResourceQuotaController:
    workers = flags.concurrent_resource_quota_syncs or ResourceQuotaController.WORKERS
    return ResourceQuotaController(flags.resource_quota_sync_period, workers=workers)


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
        lambda flags: [_autoscaler(flags), FirstSyncs()],
    ),
    Entry("resourcequota-controller", "resourcequota", _quotas),
)
