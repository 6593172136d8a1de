"""What kcm must reach at the limit."""

from collections.abc import Collection
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.limit import stage
from benchmarks.limit.stage import FAIL_OVER, FIRST, SERVER_CPU, START_CPU, UNCALLED
from benchmarks.limit.tenant import Tenant, record_tenant
from benchmarks.load import gauges
from benchmarks.load.measures import GAP, RENEW_DEADLINE, RSS
from benchmarks.load.stage import GO_BINARY, KCM
from benchmarks.measures import Results, Target, in_turns, of_peer, ratio
from benchmarks.rough.case import Scene
from benchmarks.rough.measures import STALL
from pyinformer import Client
from pyinformer.testing import ControlPlane

FULL, TENTH = "limit", "tenth of the limit"
_TENANTS = {TENTH: 50, FULL: 500}
NAMES = [*_TENANTS]


async def _measure_one(name: str, tenant: Tenant, copies: int) -> Results:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        audit = gauges.Audit(Path(stack.enter_context(TemporaryDirectory())))
        plane = await enter(ControlPlane(scheduler=False, api_server_args=audit.server_flags))
        (plane.directory / "tenants.crt").write_text(tenant.root_ca)
        await stage.store(plane, tenant.records(copies))
        # A new server lists what etcd holds, as it would on a cluster that grew by itself.
        await plane.restart_api_server()
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None, timeout=300))
        await (scene := Scene(plane, client, "newcomer", 1, stack)).open()
        await stage.until_cached(client)
        return await in_turns(name, (GO_BINARY, KCM), 1, partial(stage.run, scene, audit, copies))


async def measure(chosen: Collection[str], scale: float) -> Results:
    """Each size takes so long that it gets one round."""
    results: Results = {}
    if names := [name for name in _TENANTS if name in chosen]:
        tenant = await record_tenant()
        for name in names:
            results |= await _measure_one(name, tenant, max(1, round(_TENANTS[name] * scale)))
    return results


TARGETS = [
    *(
        Target(
            f"at the limit: {figure}, to Go's",
            ratio(figure, (FULL, KCM), (FULL, GO_BINARY)),
            most=most,
        )
        for figure, most in {
            RSS: 0.6,
            FIRST: 1.2,
            SERVER_CPU: 1.5,
            START_CPU: 0.7,
            FAIL_OVER: 0.5,
        }.items()
    ),
    Target(f"at the limit: {STALL}", of_peer(FULL, STALL, KCM), most=250),
    Target(f"at the limit: {GAP}", of_peer(FULL, GAP, KCM), most=RENEW_DEADLINE),
    Target(f"at the limit: {UNCALLED}", of_peer(FULL, UNCALLED, KCM), most=0),
    # A cost that grows linearly is at most ten times as high, give or take the machine's noise.
    *(
        Target(f"{figure}, limit to a tenth", ratio(figure, (FULL, KCM), (TENTH, KCM)), most=13)
        for figure in (START_CPU, RSS)
    ),
]
