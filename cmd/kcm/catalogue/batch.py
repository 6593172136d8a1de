"""The Job, CronJob and TTL-after-finished controllers."""

from kcm.catalogue.entry import Entry, ForServer, Server
from kcm.options import Options
from kcm_controllers.lifecycle.ttl_after_finished import TtlAfterFinishedController
from kcm_controllers.workloads.cronjob import CronJobController
from kcm_controllers.workloads.job import JobController


def _jobs(_: Options, server: Server) -> JobController:
    return JobController(
        honours_managed_by=server.features["JobManagedBy"],
        clears_start_time=server.features["MutableSchedulingDirectivesForSuspendedJobs"],
    )


ENTRIES = (
    Entry("cronjob-controller", "cronjob", lambda _: CronJobController()),
    Entry("job-controller", "job", ForServer(_jobs)),
    Entry(
        "ttl-after-finished-controller",
        "ttl-after-finished",
        lambda _: TtlAfterFinishedController(),
    ),
)
