"""The results as tables, as JSON and as the README's chart."""

import json
import os
import platform
import subprocess
from collections.abc import Sequence
from html import escape
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

from benchmarks import shapes
from benchmarks.limit import measures as limit
from benchmarks.load import measures as load
from benchmarks.measures import OURS, PER_CPU, TARGETS, Results
from benchmarks.rough import measures as rough
from benchmarks.sharding import measures as sharding
from benchmarks.stage import GO_PEER, Peer
from benchmarks.twins import diff
from benchmarks.twins import measures as twins

_LIBRARIES = {
    "aiohttp",
    "httptools",
    "kopf",
    "kubernetes",
    "kubernetes_asyncio",
    "lightkube",
    "msgspec",
    "uvloop",
}


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _spread(values: Sequence[float]) -> tuple[str, str]:
    return _number(median(values)), f"{_number(min(values))} to {_number(max(values))}"


def print_tables(results: Results) -> None:
    def lookup(scenario: str, figure: str, peer: Peer) -> list[float]:
        return results[scenario][figure][peer.name]

    figures = Table("scenario", "figure", "peer", "median", "spread", box=None)
    for scenario, by_figure in results.items():
        for figure, by_peer in by_figure.items():
            for peer, values in by_peer.items():
                figures.add_row(scenario, figure, peer, *_spread(values))
    targets = Table("target", "must be", "median", "spread", "", box=None)
    parts = load.TARGETS, twins.TARGETS, shapes.TARGETS, limit.TARGETS, sharding.TARGETS
    for target in chain(TARGETS, diff.TARGETS, *parts, rough.targets(results)):
        try:
            values = target.values(lookup)
        except KeyError:
            continue  # Its scenarios were not chosen.
        bound = f"≥ {target.least}" if target.least else f"≤ {target.most}"
        met = (target.least or 0) <= median(values) <= target.most
        targets.add_row(target.name, bound, *_spread(values), "met" if met else "MISSED")
    Console(width=130).print(figures, "", targets)


def write_json(results: Results, path: Path, scale: float) -> None:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    versions = {
        d.name: d.version for d in distributions() if d.name.replace("-", "_") in _LIBRARIES
    }
    versions["python"] = platform.python_version()
    if GO_PEER.exists():
        built = subprocess.check_output(["go", "version", "-m", GO_PEER], text=True).split()
        versions |= {"go": built[1], "client-go": built[built.index("k8s.io/client-go") + 1]}
    machine = {"cpu": cpu.strip("\t :"), "cores": os.cpu_count()}
    document = {"machine": machine, "versions": versions, "scale": scale, "results": results}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document, indent=1) + "\n")


def draw_chart(results: Results, path: Path) -> None:
    rates = sorted(
        ((median(v), peer) for peer, v in results["pods"][PER_CPU].items()), reverse=True
    )
    height = 50 + 28 * len(rates)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" width="720" '
        'font-family="sans-serif" font-size="14" fill="#222">',
        f'<rect width="720" height="{height}" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">Pod events per CPU-second</text>',
    ]
    for row, (rate, peer) in enumerate(rates):
        top, width = 40 + 28 * row, round(390 * rate / rates[0][0])
        colour = "#2563eb" if peer == OURS.name else "#9ca3af"
        lines += [
            f'<text x="245" y="{top + 15}" text-anchor="end">{escape(peer)}</text>',
            f'<rect x="255" y="{top}" width="{width}" height="20" fill="{colour}"/>',
            f'<text x="{262 + width}" y="{top + 15}">{_number(rate)}</text>',
        ]
    path.write_text("\n".join([*lines, "</svg>", ""]))
