"""Which of a DaemonSet's revisions can go."""

from collections.abc import Iterable

from kcm_controllers.workloads.history.data import patch_in
from kcm_controllers.workloads.history.revisions import REVISION_LABEL, History
from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.core.v1 import Pod


def hash_label(revision: ControllerRevision) -> str:
    return revision.metadata.labels.get(REVISION_LABEL) or revision.name


def duplicates(history: History) -> list[ControllerRevision]:
    """Those with the data of the latest, into which they are merged."""
    patch = patch_in(history.latest)
    return [each for each in history.others if patch_in(each) == patch]


def expired(history: History, pods: Iterable[Pod], limit: int | None) -> list[ControllerRevision]:
    """The oldest beyond the limit. One that has pods counts towards it, but stays."""
    if limit is None:
        return []
    in_use = {pod.metadata.labels.get(REVISION_LABEL) for pod in pods}
    unused = [each for each in history.others if hash_label(each) not in in_use]
    return unused[: max(len(history.others) - limit, 0)]
