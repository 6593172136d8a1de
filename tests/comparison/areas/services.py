"""Services, with the Endpoints and EndpointSlices of a StatefulSet's pods."""

from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import Endpoints, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from sets import stateful_set
from tests.comparison import templates
from tests.comparison.area import Area, Tolerance
from tests.comparison.areas.pods import delete_pod, flip_readiness
from tests.comparison.normalising import canonical
from waiting import eventually


def _service(**spec):
    base = {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]}
    return Service.from_dict({"metadata": {"name": "front"}, "spec": base | spec})


async def create_pods(user):
    name, replicas = user.free_name(StatefulSet, "web"), user.choose(1, 2, 3)
    spec = {"podManagementPolicy": "Parallel", "template": templates.ON_ONE_NODE}
    return await user.create(stateful_set(replicas, name, **spec), {"replicas": replicas})


async def create(user):
    user.free_name(Service, "front")
    spec = templates.some_of(user, clusterIP=["None"], publishNotReadyAddresses=[True])
    return await user.create(_service(**spec), spec)


async def edit(user):
    change = user.choose(
        {"selector": {"app": user.choose("web", "web", "other")}},
        {"ports": [{"name": "http", "port": 80, "targetPort": user.choose(80, 8080)}]},
        {"publishNotReadyAddresses": user.choose(False, True)},
    )
    return await user.patch(user.pick(Service), spec=change)


async def delete(user):
    return await user.delete(user.pick(Service), ["Background"])


async def _pulse(ns, number):
    labels = {"pulse": str(number)}
    metadata = {"namespace": ns.name, "labels": labels}
    service = _service(selector={"app": "none"}).merge({"metadata": metadata})
    await ns.client.apply(service, field_manager="pulse")

    async def are_labelled():
        found = [*await ns.list(Endpoints), *await ns.list(EndpointSlice)]
        return [each.metadata.labels["pulse"] for each in found].count(str(number)) >= 2

    await eventually(are_labelled, timeout=120)


def _allocated(obj):
    address = obj["kind"] == "Service" and obj["spec"]["clusterIP"]
    return {address: "<cluster address>"} if address and address != "None" else {}


def _erase_trigger_time(obj):
    if obj.get("subsets") or obj.get("endpoints"):
        annotations = obj["metadata"].setdefault("annotations", {})
        annotations.pop("endpoints.kubernetes.io/last-change-trigger-time", None)


def _sort_addresses(obj):
    for subset in obj.get("subsets", []):
        for member in "addresses", "notReadyAddresses":
            subset.get(member, []).sort(key=canonical)


AREA = Area(
    controllers=["endpoint", "endpointslice"],
    kinds=[Service, Endpoints, EndpointSlice],
    actions={
        create_pods: 20,
        create: 20,
        templates.scale(StatefulSet): 3,
        edit: 3,
        flip_readiness: 3,
        delete_pod: 1,
        delete: 1,
    },
    pulse=_pulse,
    generated=_allocated,
    tolerances=[
        Tolerance("The order of addresses", Endpoints, _sort_addresses),
        Tolerance(
            "The order of addresses",
            EndpointSlice,
            lambda obj: (obj.get("endpoints") or []).sort(key=canonical),
        ),
        Tolerance(
            "An EndpointSlice's generation",
            EndpointSlice,
            lambda obj: obj["metadata"].pop("generation"),
        ),
        Tolerance("The trigger time annotation", Endpoints, _erase_trigger_time),
        Tolerance("The trigger time annotation", EndpointSlice, _erase_trigger_time),
    ],
)
