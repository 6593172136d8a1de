"""The controllers of budgets, quotas and autoscalers."""

from argparse import ArgumentParser

from kcm.catalogue.entry import Entry
from kcm.flag_types import duration
from kcm_controllers.policy.disruption import DisruptionController, StaleTargetController
from kcm_controllers.policy.resourcequota import ResourceQuotaController


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--resource-quota-sync-period",
        type=duration,
        default=300,
        metavar="DURATION",
        help="how often each quota is recounted without a cause; 0 is never (default: 5m)",
    )


ENTRIES = (
    Entry(
        "disruption-controller",
        "disruption",
        lambda _: [DisruptionController(), StaleTargetController()],
        account="disruption-controller",
    ),
    Entry(
        "resourcequota-controller",
        "resourcequota",
        lambda flags: ResourceQuotaController(flags.resource_quota_sync_period),
    ),
)
