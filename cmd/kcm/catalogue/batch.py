"""The Job, CronJob and TTL-after-finished controllers."""

from kcm.catalogue.entry import Entry
from kcm_controllers.lifecycle.ttl_after_finished import TtlAfterFinishedController
from kcm_controllers.workloads.cronjob import CronJobController
from kcm_controllers.workloads.job import JobController

ENTRIES = (
    Entry("cronjob-controller", "cronjob", lambda _: CronJobController()),
    Entry("job-controller", "job", lambda _: JobController()),
    Entry(
        "ttl-after-finished-controller",
        "ttl-after-finished",
        lambda _: TtlAfterFinishedController(),
    ),
)
