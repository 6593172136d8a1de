"""ServiceCIDRs: their condition, and their protection while addresses come from them."""

from datetime import UTC, datetime
from functools import partial

from network_objects import service
from pyinformer import testing
from pyinformer.api.networking.v1 import ServiceCIDR
from pyinformer.client import ApiError
from sandbox import becomes

CONTROLLERS = ["serviceaccount", "service-cidr-controller"]

FINALIZERS = ("networking.k8s.io/service-cidr-finalizer",)
READY = FINALIZERS, [("Ready", "True", "", "Kubernetes Service CIDR is ready")]
WHY = (
    "There are still IPAddresses referencing the ServiceCIDR, "
    "please remove them or create a new ServiceCIDR"
)
IN_USE = FINALIZERS, [("Ready", "False", "Terminating", WHY)]


async def test_a_range_stays_while_it_is_needed(ns, client):
    async def state(name):
        for found in await client.list(ServiceCIDR, field_selector={"metadata.name": name}):
            conditions = [(c.type, c.status, c.reason, c.message) for c in found.status.conditions]
            return found.metadata.finalizers, conditions
        return None

    async def add(name, *cidrs):
        body = {"metadata": {"name": name}, "spec": {"cidrs": cidrs}}
        await client.create(ServiceCIDR.from_dict(body))
        await becomes(partial(state, name), READY)

    async def use(name, ip, family):
        manifest = service(name, clusterIP=ip, ipFamilies=[family])
        # The server's allocator takes a moment to learn of a new range.
        return await testing.eventually(lambda: ns.create(manifest), ignoring=(ApiError,))

    await add("unused", "10.200.0.0/24")
    await add("used", "10.201.0.0/24", "fd00:201::/120")
    await add("replaced", "10.202.0.0/24")
    six = await use("six", "fd00:201::9", "IPv6")
    four = await use("four", "10.202.0.9", "IPv4")
    began = datetime.now(UTC)
    for name in "used", "replaced", "unused":
        await client.delete(ServiceCIDR, name)
    for name in "used", "replaced":
        await becomes(partial(state, name), IN_USE)
    written = await client.get(ServiceCIDR, "used", managed_fields=True)
    assert ("service-cidr-controller", "Apply", "status") in [
        (entry.manager, entry.operation, entry.subresource)
        for entry in written.metadata.managed_fields
    ]

    await add("wider", "10.202.0.0/23")
    await becomes(partial(state, "unused"), None)
    assert (datetime.now(UTC) - began).total_seconds() >= 9
    await becomes(partial(state, "replaced"), None)
    assert await state("used") == IN_USE
    await ns.delete(six)
    await becomes(partial(state, "used"), None)

    await ns.delete(four)
    await client.delete(ServiceCIDR, "wider")
    await client.patch(ServiceCIDR, "wider", {"metadata": {"finalizers": None}})
