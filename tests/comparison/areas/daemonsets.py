"""DaemonSets. Nodes belong to all sequences, so it is the sets that change where they run."""

from operator import attrgetter

from kcm_controllers.common.pods import has_finished
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet
from pyinformer.api.core.v1 import Pod
from sets import REVISION, daemon_set
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas.pods import delete_pod, fail_pod, flip_readiness
from tests.comparison.normalising import digest
from workloads import rolling

# Which nodes go first in a rolling update is left to chance, so all go at once.
_STRATEGIES = [
    {"type": "OnDelete"},
    {"type": "RollingUpdate", **rolling(0, "100%")},
    {"type": "RollingUpdate", **rolling("100%", 0)},
]


def _settings(user):
    limit = templates.some_of(user, revisionHistoryLimit=[0, 1, 2])
    return {"updateStrategy": user.choose(*_STRATEGIES), **limit}


async def create(user):
    name = user.free_name(DaemonSet, "agent")
    spec = {"image": templates.any_image(user), **_settings(user)}
    return await user.create(daemon_set(name, **spec), spec)


async def configure(user):
    return await user.patch(user.pick(DaemonSet), spec=_settings(user))


async def select_nodes(user):
    selector = {"kubernetes.io/hostname": user.choose("node-1", "node-2", "none", None, None)}
    change = {"template": {"spec": {"nodeSelector": selector}}}
    return await user.patch(user.pick(DaemonSet), spec=change)


def _is_busy(obj):
    if isinstance(obj, Pod):  # A failed one is replaced after a back-off.
        return has_finished(obj) and obj.controller_ref and obj.controller_ref.kind == "DaemonSet"
    return isinstance(obj, DaemonSet) and templates.is_behind(obj)


def _hashes(obj):
    suffix = obj["kind"] == "ControllerRevision" and obj["metadata"]["labels"].get(REVISION)
    return {suffix: digest(obj["data"])} if suffix else {}


AREA = Area(
    controllers=["daemonset"],
    kinds=[DaemonSet, ControllerRevision],
    actions={
        create: 20,
        templates.set_image(DaemonSet): 5,
        templates.undo(DaemonSet, ControllerRevision, attrgetter("revision")): 3,
        templates.restart(DaemonSet): 1,
        templates.annotate(DaemonSet): 1,
        templates.delete(DaemonSet): 1,
        templates.delete(ControllerRevision): 0.5,
        select_nodes: 2,
        configure: 2,
        fail_pod: 1,
        delete_pod: 2,
        flip_readiness: 1,
    },
    pulse=lambda ns, number: templates.observed(ns, daemon_set("ds"), number),
    is_busy=_is_busy,
    generated=_hashes,
)
