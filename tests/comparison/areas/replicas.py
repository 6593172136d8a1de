"""ReplicaSets and ReplicationControllers on their own, and the pods that they adopt and release."""

from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod, ReplicationController
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas.pods import delete_pod, fail_pod, flip_readiness
from workloads import workload

_KINDS = ReplicaSet, ReplicationController


async def create(user):
    kind, name = user.choose((ReplicaSet, "set"), (ReplicationController, "legacy"))
    name, replicas = user.free_name(kind, name), user.choose(1, 2, 3, 4)
    manifest = workload(kind, replicas, name, template=templates.ON_ONE_NODE)
    return await user.create(manifest, {"replicas": replicas})


async def relabel_pod(user):
    """Out of its set's selector, or back in."""
    pod = user.pick(Pod)
    own = pod.metadata.generate_name.removesuffix("-")
    app = "debug" if pod.metadata.labels["app"] == own else own
    return await user.patch(pod, metadata={"labels": {"app": app}})


AREA = Area(
    controllers=["replicaset", "replicationcontroller"],
    kinds=_KINDS,
    actions={
        create: 4,
        templates.scale(*_KINDS): 4,
        templates.delete(*_KINDS): 2,
        relabel_pod: 3,
        fail_pod: 1,
        delete_pod: 1,
        flip_readiness: 2,
    },
    pulse=lambda ns, number: templates.observed(
        ns, workload(ReplicationController, 0, "rc"), number
    ),
    is_busy=lambda obj: isinstance(obj, _KINDS) and templates.is_behind(obj),
)
