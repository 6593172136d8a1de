"""Reading a Job's conditions."""

from pyinformer.api.batch.v1 import Job, JobCondition


def true_condition(job: Job, *types: str) -> JobCondition | None:
    return next((c for c in job.status.conditions if c.type in types and c.status == "True"), None)


def final_condition(job: Job) -> JobCondition | None:
    """Returns the `Complete` or `Failed` condition, or None if the Job has not finished."""
    return true_condition(job, "Complete", "Failed")
