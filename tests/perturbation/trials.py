"""Playing a scenario with kcm, with the Go binary, or with an example."""

from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module

from pyinformer.testing.local_cluster import KCM_USER
from pyinformer.testing.perturbation import run
from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.operators import Command, ForkServer, ManagerOperator
from pyinformer.testing.perturbation.resilience import examine
from pyinformer.testing.perturbation.search import Choices

_AREAS = (
    *("workloads", "lifecycle", "network", "nodes", "policy"),
    *("storage", "identity", "cloud", "gated"),
)


def _scenarios_of(*modules):
    found = (import_module(f"tests.perturbation.scenarios.{name}").SCENARIOS for name in modules)
    return {scenario.name: scenario for scenarios in found for scenario in scenarios}


KCM, EXAMPLES = _scenarios_of(*_AREAS), _scenarios_of("examples")
EVERY_PLAN = "*", "starve", "rewind"


class ForkedKcm(Command):
    def __init__(self, cluster, flags, server):
        super().__init__(cluster, flags, KCM_USER)
        self._server = server

    async def start(self, launch):
        return await self._server.fork(
            "tests.perturbation.quick_kcm", self.words_for(launch), launch
        )


@asynccontextmanager
async def _operator(cluster, scenario, in_go):
    if callable(scenario.operator):
        yield Command(cluster, scenario.operator(cluster), None)
    elif in_go:
        binary = cluster.plane.binary("kube-controller-manager")
        yield Command(cluster, [binary, *_flags(cluster, scenario)], KCM_USER)
    else:
        async with ForkServer.running(cluster.plane) as server:
            if scenario.operator is None:
                server.imports |= {"kcm.wiring", "pyinformer.cli"}
                yield ForkedKcm(cluster, _flags(cluster, scenario), server)
            else:
                async with ManagerOperator.installed(server, scenario.operator) as operator:
                    yield operator


def _flags(cluster, scenario):
    return [
        f"--controllers={','.join(scenario.tested)}",
        *("--kubeconfig={kubeconfig}", "--use-service-account-credentials", "--secure-port=0"),
        *("--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=300"),
        *scenario.flags(cluster.plane),
    ]


async def play(plane, scenario, say, *, in_go=False, only=EVERY_PLAN, skip=(), **choices):
    """Runs every chosen plan, whatever fails, and returns the report."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        cluster = await enter(Cluster.copy_of(plane))
        operator = await enter(_operator(cluster, scenario, in_go))
        operator.patience, operator.quiet = scenario.patience, min(operator.quiet, 0.6)
        await enter(cluster.with_controllers(scenario.others))
        await enter(scenario.beside(cluster))
        skip = *skip, *scenario.skip
        chosen = Choices(only=only, skip=skip, ignore=scenario.ignore, keeps_going=True, **choices)
        return await examine(run.Scenario(cluster, operator, scenario.steps), chosen, say)
