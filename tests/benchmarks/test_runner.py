"""The benchmarks' own correctness, with the one peer that needs nothing installed."""

import json
from dataclasses import replace

import pytest

from benchmarks import report
from benchmarks.load import measures as load
from benchmarks.load.stage import KCM, Load, run_load
from benchmarks.measures import FIGURES, GO, OURS, PER_CPU, scenarios
from benchmarks.peers.protocol import Task
from benchmarks.stage import BenchmarkError, _track_of, check, run_once
from benchmarks.workloads import RECORDINGS, Workload, recorded


def test_the_recordings_are_small_and_their_pods_realistic():
    assert sum(path.stat().st_size for path in RECORDINGS.iterdir()) < 5_000_000
    assert all(5000 < len(pod.json) < 10_000 and pod.matches for pod in recorded("pods")[1])


def test_copies_have_distinct_names_and_uids():
    listed = [
        json.loads(each)["metadata"] for each in _track_of(Workload("pods", 500), False).listed
    ]
    for member in "name", "uid", "resourceVersion":
        assert len({metadata[member] for metadata in listed}) == 500


@pytest.mark.parametrize(
    "scenario",
    [s for s in scenarios(0.001) if not s.name.startswith(("sync of", "50,000", "handlers: 1"))],
    ids=lambda scenario: scenario.name,
)
async def test_our_peer_does_all_the_work(scenario):
    run = await run_once(OURS, scenario.entrants[OURS], scenario.task)
    assert all(FIGURES[figure](run) > 0 for figure in scenario.figures)


@pytest.mark.parametrize("figure", ["seen", "matched", "queued", "stored", "indexed", "checksum"])
def test_a_peer_that_skips_work_is_caught(figure):
    expected = Workload.of_events("pods", 2000).expected(Task())
    with pytest.raises(BenchmarkError, match=f"skipped work: {figure}"):
        check(OURS, replace(expected, **{figure: getattr(expected, figure) - 1}), expected)


def test_a_missed_target_is_reported_as_missed(capsys, tmp_path):
    results = {"pods": {PER_CPU: {OURS.name: [30_000, 38_000, 90_000], GO.name: [20_000] * 3}}}
    report.print_tables(results)
    verdict = capsys.readouterr().out.splitlines()[-1].split()
    assert verdict[-5:] == ["1.90", "1.50", "to", "4.50", "MISSED"]
    report.draw_chart(results, tmp_path / "chart.svg")
    assert ">38,000<" in (tmp_path / "chart.svg").read_text()


async def test_the_load_runs_and_accounts_for_the_managers_requests():
    run = await run_load(KCM, Load(deployments=2, nodes=2, rest=1))
    assert run.requests["create pods 201"] == 40
    assert run.writes_at_rest == 0
    figures = {name: figure(run) for name, figure in load.FIGURES.items() if name != load.AT_REST}
    assert all(value > 0 for value in figures.values()), figures


def test_one_write_at_rest_is_a_miss(capsys):
    report.print_tables({load.LARGE: {load.AT_REST: {KCM.name: [1]}}})
    assert capsys.readouterr().out.split()[-1] == "MISSED"
