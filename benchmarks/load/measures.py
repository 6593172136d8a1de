"""What is measured of the two managers, and what kcm must reach."""

from collections.abc import Callable

from benchmarks.load.stage import GO_BINARY, KCM, Load, LoadRun, run_load
from benchmarks.measures import Lookup, Results, Target, in_turns, of_peer, ratio
from benchmarks.stage import Peer

SMALL, LARGE = "load", "large load"
WALL, CPU, RSS = "wall seconds", "CPU seconds", "peak RSS, MiB"
PER_POD, AT_REST, GAP = "CPU ms per pod", "writes at rest", "longest gap in Lease renewals, s"
EVENTS = "Events created"
RENEW_DEADLINE = 10

FIGURES: dict[str, Callable[[LoadRun], float]] = {
    WALL: lambda run: run.wall,
    CPU: lambda run: run.cpu,
    PER_POD: lambda run: run.cpu / run.load.pods * 1e3,
    "CPU seconds to start": lambda run: run.start_cpu,
    RSS: lambda run: run.peak_rss / 2**20,
    "API requests": lambda run: run.requests.total(),
    "API server's CPU seconds": lambda run: run.server_cpu,
    EVENTS: lambda run: run.requests["create events 201"],
    AT_REST: lambda run: run.writes_at_rest,
    GAP: lambda run: run.longest_lease_gap,
}


def loads(scale: float) -> dict[str, Load]:
    def sized(deployments: int, nodes: int, rest: float) -> Load:
        return Load(max(1, round(deployments * scale)), max(1, round(nodes * scale)), rest)

    return {SMALL: sized(100, 20, rest=5), LARGE: sized(1000, 500, rest=60)}


async def measure(name: str, load: Load, rounds: int) -> Results:
    """The large load takes so long that it gets one round."""

    async def figures_of(peer: Peer) -> dict[str, float]:
        run = await run_load(peer, load)
        return {name: figure(run) for name, figure in FIGURES.items()}

    return await in_turns(name, (KCM, GO_BINARY), 1 if name == LARGE else rounds, figures_of)


def _to_go(load: str, figure: str) -> Callable[[Lookup], list[float]]:
    return ratio(figure, (load, KCM), (load, GO_BINARY))


def _growth(lookup: Lookup) -> list[float]:
    (large,) = lookup(LARGE, PER_POD, KCM)
    return [large / small for small in lookup(SMALL, PER_POD, KCM)]


TARGETS = [
    Target("kcm's wall time, to Go's", _to_go(SMALL, WALL), most=1.1),
    Target("kcm's CPU, to Go's", _to_go(SMALL, CPU), most=0.6),
    Target("kcm's peak RSS, to Go's", _to_go(SMALL, RSS), most=0.8),
    Target("kcm's CPU per pod, large load to small", _growth, most=1.3),
    Target("kcm's peak RSS under the large load, to Go's", _to_go(LARGE, RSS), most=1),
    Target("kcm's writes at rest", of_peer(LARGE, AT_REST, KCM), most=0),
    Target("kcm's Events under the large load, to Go's", _to_go(LARGE, EVENTS), least=1),
    Target(
        "kcm's longest gap in renewals, s",
        of_peer(LARGE, GAP, KCM),
        most=RENEW_DEADLINE,
    ),
]
