from contextlib import asynccontextmanager

from network_objects import (
    TRIGGER_TIME,
    backend,
    manual_endpoints,
    readiness,
    service,
    subset,
    zoned_node,
)
from pyinformer.api.core.v1 import Endpoints, Pod, Service
from pyinformer.api.networking.v1 import ServiceCIDR
from tests.perturbation.scenarios.scenario import (
    Scenario,
    create,
    delete,
    edit,
    report,
    step,
    until_gone,
)


def pod(name, address):
    served = backend(name, address, node="net-a")
    return create(served, served.status.to_dict())


@asynccontextmanager
async def a_node(cluster):
    await cluster.admin.create(zoned_node("net-a", "a"))
    yield


BEHIND_A_SERVICE = [
    step("create", pod("web-a", "10.0.0.1"), pod("web-b", "10.0.0.2"), create(service())),
    step(
        "change",
        report(Pod, "web-a", **readiness(False)),
        delete(Pod, "web-b", grace_period_seconds=0),
    ),
    step("delete", delete(Service, "web")),
]
TRIGGER = (f"*.metadata.annotations.{TRIGGER_TIME}",)
"""Whether it is set depends on how many changes a sync covers."""
RANGE = ServiceCIDR.from_dict({"metadata": {"name": "more"}, "spec": {"cidrs": ["10.9.0.0/24"]}})

SCENARIOS = [
    Scenario("endpoint", BEHIND_A_SERVICE, beside=a_node, ignore=TRIGGER),
    Scenario("endpointslice", BEHIND_A_SERVICE, beside=a_node, ignore=TRIGGER),
    Scenario(
        "endpointslicemirroring",
        [
            step(
                "create",
                create(service(selector=None)),
                create(manual_endpoints("web", subset(["10.0.0.1"], http=80))),
            ),
            step("change", edit(Endpoints, "web", subsets=[subset(["10.0.0.2"], http=80)])),
            step("give_a_selector", edit(Service, "web", spec={"selector": {"app": "web"}})),
        ],
    ),
    Scenario(
        "service-cidr-controller",
        [
            step("create", create(RANGE)),
            step("delete", delete(ServiceCIDR, "more"), until_gone(ServiceCIDR, "more")),
        ],
        patience=20,
    ),
]
