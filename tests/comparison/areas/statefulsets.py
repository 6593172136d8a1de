"""StatefulSets and their claims. Both managers hash their revisions alike."""

from operator import attrgetter

from pyinformer.api.apps.v1 import ControllerRevision, StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim
from sets import retention, stateful_set
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas.pods import delete_pod, fail_pod, flip_readiness

_STRATEGIES = [
    {"type": "OnDelete", "rollingUpdate": None},
    *({"type": "RollingUpdate", "rollingUpdate": {"partition": n}} for n in (0, 0, 1, 2)),
]


def _settings(user):
    return templates.some_of(
        user,
        updateStrategy=_STRATEGIES,
        revisionHistoryLimit=[0, 1, 2],
        ordinals=[{"start": 0}, {"start": 0}, {"start": 1}],
    )


async def create(user):
    name = user.free_name(StatefulSet, "db")
    spec = {
        "replicas": user.choose(1, 2, 3),
        "image": templates.any_image(user),
        "podManagementPolicy": user.choose("OrderedReady", "Parallel"),
        "claims": user.choose([], ["data"]),
        **retention(user.choose("Retain", "Delete"), user.choose("Retain", "Delete")),
        **_settings(user),
    }
    return await user.create(stateful_set(name=name, template=templates.ON_ONE_NODE, **spec), spec)


async def configure(user):
    return await user.patch(user.pick(StatefulSet), spec=_settings(user))


AREA = Area(
    controllers=["statefulset"],
    kinds=[StatefulSet, ControllerRevision, PersistentVolumeClaim],
    actions={
        create: 20,
        templates.set_image(StatefulSet): 5,
        templates.scale(StatefulSet): 4,
        templates.undo(StatefulSet, ControllerRevision, attrgetter("revision")): 3,
        templates.restart(StatefulSet): 1,
        templates.annotate(StatefulSet): 1,
        templates.delete(StatefulSet): 1,
        configure: 2,
        fail_pod: 1,
        delete_pod: 2,
        flip_readiness: 1,
    },
    pulse=lambda ns, number: templates.observed(ns, stateful_set(0, "sts"), number),
    is_busy=lambda obj: isinstance(obj, StatefulSet) and templates.is_behind(obj),
)
