"""A CronJob's Jobs: the next one, and which of the finished ones to keep."""

from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

from kcm_controllers.common.jobs import final_condition, true_condition
from pyinformer.api import with_owner
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import ObjectReference
from pyinformer.api.meta.v1 import ObjectMeta

_SCHEDULED = "batch.kubernetes.io/cronjob-scheduled-timestamp"


def job_for(cronjob: CronJob, due: datetime, zone: tzinfo | None) -> Job:
    """Its name follows from `due`, so the server refuses a second Job for the same run."""
    template = cronjob.spec.job_template
    stamp = due.astimezone(zone).isoformat().replace("+00:00", "Z")
    metadata = ObjectMeta(
        name=f"{cronjob.name}-{int(due.timestamp()) // 60}",
        labels=template.metadata.labels or None,
        annotations={**template.metadata.annotations, _SCHEDULED: stamp},
    )
    return with_owner(Job(metadata=metadata, spec=template.spec), cronjob)


def reference_to(job: Job) -> ObjectReference:
    return ObjectReference(
        api_version=job.resource_type.api_version,
        kind=job.resource_type.kind,
        namespace=job.namespace,
        name=job.name,
        uid=job.uid,
        resource_version=job.resource_version,
    )


def last_success(cronjob: CronJob, jobs: Iterable[Job]) -> datetime | None:
    times = [job.status.completion_time for job in jobs if true_condition(job, "Complete")]
    return max(filter(None, [cronjob.status.last_successful_time, *times]), default=None)


def beyond_history(cronjob: CronJob, jobs: Sequence[Job]) -> list[Job]:
    """The finished Jobs that the history limits have no room for: those that started first."""
    limits = {
        "Complete": cronjob.spec.successful_jobs_history_limit,
        "Failed": cronjob.spec.failed_jobs_history_limit,
    }
    surplus: list[Job] = []
    for outcome, limit in limits.items():
        alike = [job for job in jobs if (final := final_condition(job)) and final.type == outcome]
        if limit is not None and len(alike) > limit:
            surplus += sorted(alike, key=_start_order)[: len(alike) - limit]
    return [job for job in surplus if not job.metadata.deletion_timestamp]


def newest(jobs: Iterable[Job]) -> Job | None:
    return max(jobs, key=lambda job: (job.metadata.creation_timestamp, job.name), default=None)


def _start_order(job: Job) -> tuple[float, str]:
    started = job.status.start_time
    return started.timestamp() if started else float("inf"), job.name
