"""Building a Job's pods, and reading their finalizer, index and failure counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kcm_controllers.common.integers import parse_int
from kcm_controllers.common.per_version import per_version
from kcm_controllers.workloads.pod_writes import pod_from_template
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Container, EnvVar, EnvVarSource, ObjectFieldSelector, Pod

FINALIZER = "batch.kubernetes.io/job-tracking"

_INDEX = "batch.kubernetes.io/job-completion-index"
_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_IGNORED_FAILURES = "batch.kubernetes.io/job-index-ignored-failure-count"
_INDEX_VARIABLE = EnvVar(
    name="JOB_COMPLETION_INDEX",
    value_from=EnvVarSource(
        field_ref=ObjectFieldSelector(field_path=f"metadata.labels['{_INDEX}']")
    ),
)
# The server truncates a longer `generateName`, which would cut off the index.
_MAX_PREFIX_LENGTH = 58


class Failures(NamedTuple):
    """How often an index had already failed when a pod was created for it."""

    counted: int = 0
    ignored: int = 0


def is_tracked(pod: Pod) -> bool:
    return FINALIZER in pod.metadata.finalizers


def is_indexed(job: Job) -> bool:
    return job.spec.completion_mode == "Indexed"


def _number(pod: Pod, annotation: str) -> int | None:
    number = parse_int(pod.metadata.annotations.get(annotation, ""), bits=32)
    return None if number is None or number < 0 else number


@per_version
def _annotated_index(pod: Pod) -> int | None:
    return _number(pod, _INDEX)


def index_of(pod: Pod, job: Job) -> int | None:
    """Returns the pod's completion index, or None if it is missing or out of the Job's range."""
    index = _annotated_index(pod) if is_indexed(job) else None
    return index if index is not None and index < (job.spec.completions or 0) else None


def earlier_failures(pod: Pod) -> Failures:
    return Failures(_number(pod, _FAILURES) or 0, _number(pod, _IGNORED_FAILURES) or 0)


def new_pod(job: Job) -> Pod:
    """Builds the part of the pod that is the same for every index."""
    pod = pod_from_template(job.spec.template, job)
    finalizers = list(dict.fromkeys([*pod.metadata.finalizers, FINALIZER]))
    pod = pod.replace(metadata=pod.metadata.replace(finalizers=finalizers))
    if not is_indexed(job):
        return pod
    spec = pod.spec.replace(
        containers=[_with_index_variable(each) for each in pod.spec.containers],
        init_containers=[_with_index_variable(each) for each in pod.spec.init_containers] or None,
    )
    return pod.replace(spec=spec)


def _with_index_variable(container: Container) -> Container:
    if any(variable.name == _INDEX_VARIABLE.name for variable in container.env):
        return container
    return container.replace(env=[*container.env, _INDEX_VARIABLE])


def with_index(pod: Pod, job: Job, index: int, failures: Failures) -> Pod:
    annotations = {**pod.metadata.annotations, _INDEX: str(index)}
    if job.spec.backoff_limit_per_index is not None:
        annotations[_FAILURES] = str(failures.counted)
        if failures.ignored:
            annotations[_IGNORED_FAILURES] = str(failures.ignored)
    suffix = f"-{index}-"
    metadata = pod.metadata.replace(
        generate_name=job.name[: _MAX_PREFIX_LENGTH - len(suffix)] + suffix,
        labels={**pod.metadata.labels, _INDEX: str(index)},
        annotations=annotations,
    )
    return pod.replace(metadata=metadata, spec=pod.spec.replace(hostname=f"{job.name}-{index}"))


class NewPods:
    """The pods to create. An indexed pod is built only when it is about to be sent."""

    def __init__(self, job: Job, indexes: Sequence[tuple[int, Failures] | None]) -> None:
        self._job = job
        self._common = new_pod(job)
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[Pod]:
        for each in self._indexes:
            yield with_index(self._common, self._job, *each) if each else self._common
