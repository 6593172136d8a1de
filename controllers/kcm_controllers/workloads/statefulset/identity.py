"""A StatefulSet pod's stable identity: its name, labels, host name, volumes and claims."""

import re

from kcm_controllers.workloads.history.revisions import REVISION_LABEL
from kcm_controllers.workloads.pod_writes import pod_from_template
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import (
    PersistentVolumeClaim,
    PersistentVolumeClaimVolumeSource,
    Pod,
    PodTemplateSpec,
    Volume,
)

_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
_INDEX_LABEL = "apps.kubernetes.io/pod-index"
_ORDINAL = re.compile(r"0|[1-9][0-9]*")


def is_member(stateful_set: StatefulSet, pod: Pod) -> bool:
    stem, _, ordinal = pod.name.rpartition("-")
    return stem == stateful_set.name and bool(_ORDINAL.fullmatch(ordinal))


def ordinal_of(member: Pod) -> int:
    return int(member.name.rpartition("-")[2])


def wanted_ordinals(stateful_set: StatefulSet) -> range:
    spec = stateful_set.spec
    start = spec.ordinals.start if spec.ordinals else 0
    return range(start, start + (spec.replicas or 0))


def claim_names(stateful_set: StatefulSet, pod: Pod) -> dict[str, str]:
    """Returns the pod's claim names by template name, which is also the name of the volume."""
    templates = stateful_set.spec.volume_claim_templates
    return {template.name: f"{template.name}-{pod.name}" for template in templates}


def new_claim(
    stateful_set: StatefulSet, template: PersistentVolumeClaim, name: str
) -> PersistentVolumeClaim:
    spec = stateful_set.spec
    labels = {**template.metadata.labels, **(spec.selector.match_labels if spec.selector else {})}
    metadata = template.metadata.replace(name=name, namespace=stateful_set.namespace, labels=labels)
    return template.replace(metadata=metadata, status=None)


def new_pod(
    stateful_set: StatefulSet, ordinal: int, template: PodTemplateSpec, revision: str
) -> Pod:
    name = f"{stateful_set.name}-{ordinal}"
    pod = pod_from_template(template, stateful_set)
    labels = {**pod.metadata.labels, REVISION_LABEL: revision}
    pod = pod.replace(
        metadata=pod.metadata.replace(name=name, labels=labels),
        spec=pod.spec.replace(hostname=name, subdomain=stateful_set.spec.service_name),
    )
    return with_storage(stateful_set, with_identity(pod))


def has_identity(pod: Pod) -> bool:
    return pod.metadata.labels.get(_NAME_LABEL) == pod.name


def with_identity(pod: Pod) -> Pod:
    labels = {**pod.metadata.labels, _NAME_LABEL: pod.name, _INDEX_LABEL: str(ordinal_of(pod))}
    return pod.replace(metadata=pod.metadata.replace(labels=labels))


def has_storage(stateful_set: StatefulSet, pod: Pod) -> bool:
    mounted = {
        volume.name: volume.persistent_volume_claim.claim_name
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim
    }
    return claim_names(stateful_set, pod).items() <= mounted.items()


def with_storage(stateful_set: StatefulSet, pod: Pod) -> Pod:
    """Puts a volume for each claim first, replacing any volume that has the template's name."""
    names = claim_names(stateful_set, pod)
    claimed = [
        Volume(name=name, persistent_volume_claim=PersistentVolumeClaimVolumeSource(claim_name=to))
        for name, to in names.items()
    ]
    others = [volume for volume in pod.spec.volumes if volume.name not in names]
    return pod.replace(spec=pod.spec.replace(volumes=claimed + others))
