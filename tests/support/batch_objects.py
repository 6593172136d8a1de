"""Jobs, CronJobs and the states of their pods, for tables and scenarios alike."""

from datetime import UTC, datetime, timedelta

from pyinformer.api.batch.v1 import CronJob, Job
from workloads import template

TRACKING = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
FAILURES = "batch.kubernetes.io/job-index-failure-count"
IGNORED = "batch.kubernetes.io/job-index-ignored-failure-count"
EXTERNAL = "example.com/other"


def ago(seconds):
    return datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=seconds)


def job(name="work", image="app:1", **spec):
    """`spec` is in wire form, and is merged over the rest."""
    base = {"template": template(name, image, restartPolicy="Never")}
    return Job.from_dict({"metadata": {"name": name}, "spec": base}).merge({"spec": spec})


def indexed(completions, name="work", **spec):
    sizes = {"completions": completions, "parallelism": completions}
    return job(name, **{"completionMode": "Indexed", **sizes, **spec})


def cronjob(schedule, name="tick", **spec):
    base = {"schedule": schedule, "jobTemplate": {"spec": job(name).spec}}
    return CronJob.from_dict({"metadata": {"name": name}, "spec": base}).merge({"spec": spec})


def on_exit(action, *codes, operator="In", **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": codes, **more}}


def on_condition(action, type):
    return {"action": action, "onPodConditions": [{"type": type, "status": "True"}]}


def exited(code, at):
    """The status of a pod whose container has exited."""
    state = {"terminated": {"exitCode": code, "finishedAt": at}}
    container = {"name": "app", "image": "app:1", "imageID": "", "ready": False, "restartCount": 0}
    phase = "Failed" if code else "Succeeded"
    return {"phase": phase, "containerStatuses": [{**container, "state": state}]}


def finished(outcome, at):
    """The status of a Job that began and ended `at`, as `Complete` or `Failed`."""
    types = ["SuccessCriteriaMet" if outcome == "Complete" else "FailureTarget", outcome]
    conditions = [{"type": type, "status": "True", "lastTransitionTime": at} for type in types]
    completion = {"completionTime": at} if outcome == "Complete" else {}
    return {"startTime": at, "conditions": conditions, **completion}
