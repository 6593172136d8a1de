"""What is measured, of whom, and what it must reach."""

import math
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import quantiles

from benchmarks.peers.protocol import Task
from benchmarks.stage import GO_PEER, RUST_PEER, Peer, Run, python_peer
from benchmarks.workloads import Workload

OURS = python_peer("pyinformer", "ours")
GO = Peer("client-go, protobuf", (GO_PEER,), protobuf=True)
GO_JSON = Peer("client-go, JSON", (GO_PEER,))
KUBE_RS = Peer("kube-rs", (RUST_PEER,))
LIGHTKUBE = python_peer("lightkube, bare watch", "with_lightkube")
ASYNCIO = python_peer("kubernetes_asyncio, bare watch", "with_kubernetes_asyncio")
KOPF = python_peer("kopf", "with_kopf")
OFFICIAL = python_peer("kubernetes informer", "with_kubernetes")

Figure = Callable[[Run], float]

PER_CPU = "events per CPU-second"
PER_WALL = "events per wall second"
RSS = "peak RSS, MiB"
PER_POD = "CPU µs per pod"
STALL = "longest stall, ms"
PER_EVENT = "CPU µs per event"
PER_KEY = "CPU ns per add, get and done"
DEFAULTS = "pods, large chunks and defaults"

FIGURES: dict[str, Figure] = {
    PER_CPU: lambda run: run.task.events / run.outcome.cpu,
    PER_WALL: lambda run: run.task.events / run.outcome.wall,
    RSS: lambda run: run.outcome.peak_rss / 2**20,
    PER_POD: lambda run: run.outcome.sync_cpu / run.task.listed * 1e6,
    STALL: lambda run: run.outcome.longest_stall * 1e3,
    PER_EVENT: lambda run: run.outcome.cpu / run.task.events * 1e6,
    "p50, ms": lambda run: quantiles(run.latencies, n=100)[49] * 1e3,
    "p99, ms": lambda run: quantiles(run.latencies, n=100)[98] * 1e3,
    PER_KEY: lambda run: run.outcome.cpu / run.task.events * 1e9,
}


@dataclass(frozen=True)
class Scenario:
    name: str
    figures: Sequence[str]
    entrants: dict[Peer, Workload | None]
    task: Task = field(default_factory=Task)


def scenarios(scale: float) -> list[Scenario]:
    """`scale` shrinks or grows every size. Slow peers get fewer events."""

    def size(full: int) -> int:
        return max(100, round(full * scale))

    def events(count: int, *peers: Peer, of: str = "pods") -> dict[Peer, Workload | None]:
        return dict.fromkeys(peers or (OURS, GO), Workload.of_events(of, size(count)))

    def pods(count: int, *peers: Peer, relist: bool = False) -> dict[Peer, Workload | None]:
        return dict.fromkeys(peers or (OURS, GO), Workload("pods", size(count), relist=relist))

    rates, paged = (PER_CPU, PER_WALL), Task(streaming=False)
    everyone = (
        events(96_000)
        | events(48_000, KUBE_RS)
        | events(9600, LIGHTKUBE, ASYNCIO)
        | events(1920, GO_JSON, KOPF, OFFICIAL)
    )
    return [
        Scenario("pods", rates, everyone),
        Scenario(DEFAULTS, rates, events(96_000), Task(defaults=True, large_chunks=True)),
        Scenario("whole object", rates, events(48_000), Task(read_all=True)),
        Scenario("spec and status", rates, events(48_000), Task(read_spec=True)),
        Scenario("nodes", rates, events(30_000, of="nodes")),
        Scenario("leases", rates, events(50_000, of="leases")),
        Scenario(
            "custom resource",
            rates,
            events(48_000, OURS, of="databases") | events(9600, GO_JSON, of="databases"),
        ),
        Scenario("50,000 pods", [RSS], pods(50_000)),
        Scenario("50,000 pods, paged", [RSS], pods(50_000), paged),
        Scenario("sync of 15,000", [PER_POD], pods(15_000)),
        Scenario("sync of 150,000", [PER_POD], pods(150_000, OURS)),
        Scenario("sync of 15,000, paged", [PER_POD], pods(15_000, OURS), paged),
        Scenario("sync of 150,000, paged", [PER_POD], pods(150_000, OURS), paged),
        Scenario("sync and relist", [STALL], pods(150_000, OURS, relist=True), Task("stall")),
        Scenario(
            "sync and relist, paged",
            [STALL],
            pods(150_000, OURS, relist=True),
            Task("stall", streaming=False),
        ),
        Scenario("event to worker", ["p50, ms", "p99, ms"], events(4000), Task("latency")),
        Scenario(
            "work queue",
            [PER_KEY],
            {OURS: None, GO: None},
            Task("queue", events=size(1000) * 1000),
        ),
        *(
            Scenario(f"handlers: {count}", [PER_EVENT], events(19_200), Task(handlers=count))
            for count in (1, 10, 50)
        ),
    ]


Results = dict[str, dict[str, dict[str, list[float]]]]
"""By scenario, figure and peer, a value per round."""
Lookup = Callable[[str, str, Peer], Sequence[float]]
"""The values of a scenario's figure for a peer, round by round."""


@dataclass(frozen=True)
class Target:
    name: str
    values: Callable[[Lookup], list[float]]
    least: float | None = None
    most: float = math.inf


def ratio(
    figure: str, above: tuple[str, Peer], below: tuple[str, Peer]
) -> Callable[[Lookup], list[float]]:
    """Within each round, so that both sides met the machine in much the same state."""

    def values(lookup: Lookup) -> list[float]:
        tops, bottoms = lookup(above[0], figure, above[1]), lookup(below[0], figure, below[1])
        return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]

    return values


def of_peer(scenario: str, figure: str, peer: Peer) -> Callable[[Lookup], list[float]]:
    return lambda lookup: list(lookup(scenario, figure, peer))


async def in_turns(
    name: str,
    peers: Sequence[Peer],
    rounds: int,
    run: Callable[[Peer], Awaitable[Mapping[str, float]]],
) -> Results:
    """Runs each peer once in each round, and reverses their order from one round to the next."""
    figures: dict[str, dict[str, list[float]]] = {}
    for number in range(rounds):
        for peer in peers[:: -1 if number % 2 else 1]:
            found = await run(peer)
            for figure, value in found.items():
                figures.setdefault(figure, {}).setdefault(peer.name, []).append(value)
            rounded = {figure: round(value, 2) for figure, value in found.items()}
            print(f"{name}, {peer.name}: {rounded}", file=sys.stderr)
    return {name: figures}


def _to_go(scenario: str, figure: str) -> Callable[[Lookup], list[float]]:
    return ratio(figure, (scenario, OURS), (scenario, GO))


def _growth(how: str) -> Callable[[Lookup], list[float]]:
    return ratio(PER_POD, (f"sync of 150,000{how}", OURS), (f"sync of 15,000{how}", OURS))


def _stalls(scenario: str) -> Callable[[Lookup], list[float]]:
    return lambda lookup: [max(lookup(scenario, STALL, OURS))]


def _handler_growth(lookup: Lookup) -> list[float]:
    """Above 1, the cost would be growing faster than the number of handlers."""
    costs = [lookup(f"handlers: {count}", PER_EVENT, OURS) for count in (10, 50)]
    return [(fifty / 50) / (ten / 10) for ten, fifty in zip(*costs, strict=True)]


TARGETS = [
    Target("events per CPU-second, to client-go", _to_go("pods", PER_CPU), least=2),
    Target("events per wall second, to client-go", _to_go("pods", PER_WALL), least=1.3),
    Target("per CPU-second, large chunks and defaults", _to_go(DEFAULTS, PER_CPU), least=3),
    Target("per wall second, large chunks and defaults", _to_go(DEFAULTS, PER_WALL), least=2),
    Target("Lease events per CPU-second, to client-go", _to_go("leases", PER_CPU), least=1),
    Target("the work queue's cost, to client-go's", _to_go("work queue", PER_KEY), most=2),
    Target(
        "per CPU-second, reading spec and status", _to_go("spec and status", PER_CPU), least=1.3
    ),
    Target("peak RSS, to client-go", _to_go("50,000 pods", RSS), most=0.7),
    Target("peak RSS, paged, to client-go", _to_go("50,000 pods, paged", RSS), most=0.7),
    Target("cost per pod, 150,000 to 15,000", _growth(""), most=1.3),
    Target("cost per pod, 150,000 to 15,000, paged", _growth(", paged"), most=1.3),
    Target("longest stall of any round, ms", _stalls("sync and relist"), most=100),
    Target("longest stall of any round, paged, ms", _stalls("sync and relist, paged"), most=100),
    Target("cost per handler, 50 to 10", _handler_growth, most=1),
]
