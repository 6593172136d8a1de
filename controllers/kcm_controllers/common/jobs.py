"""What state a Job is in."""

from pyinformer.api.batch.v1 import Job, JobCondition


def true_condition(job: Job, *types: str) -> JobCondition | None:
    return next((c for c in job.status.conditions if c.type in types and c.status == "True"), None)


def final_condition(job: Job) -> JobCondition | None:
    """`Complete` or `Failed`, once the Job has finished."""
    return true_condition(job, "Complete", "Failed")
