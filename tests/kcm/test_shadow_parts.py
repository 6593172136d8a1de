"""The shadow's ledger in virtual time, its words for a write, its flags, and periodic tasks."""

import asyncio
import json
import logging
from contextlib import suppress
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from kcm import catalogue, flags, wiring
from kcm.shadow.ledger import Ledger, is_worth_logging
from kcm.shadow.report import Shadow
from kcm.shadow.writes import changed_fields, write_of
from kcm_controllers.lifecycle.podgc import PodGarbageCollector
from kcm_controllers.nodes.nodelifecycle import ClusterHealth, EvictionLimits, NodeMonitor
from node_driver import Fleet
from pyinformer import Manager
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.client import ReadOnlyError, TransportError
from pyinformer.runtime import Attempt, CacheFilter
from waiting import eventually

PODS = "/api/v1/namespaces/shop/pods"


def refusal(method, path, body=None):
    return ReadOnlyError(method, path, json.dumps(body or {}).encode())


@pytest.fixture
def said(caplog):
    """Gives what the shadow has logged since the last call."""
    caplog.set_level(logging.INFO, "pyinformer.kcm")

    def said():
        lines = [each.getMessage() for each in caplog.records if each.name.endswith(".shadow")]
        caplog.clear()
        return lines

    return said


@pytest.fixture
def ledger():
    async def fields(_):
        return ""

    return Ledger(60, fields)


async def deletes(ledger, *names, after=0, again=lambda: None):
    """An attempt that tries to delete these pods."""
    await asyncio.sleep(after)
    async with ledger.around(Attempt("reaper", "shop/web", again)):
        errors = [refusal("DELETE", f"{PODS}/{name}") for name in names]
        for error in errors:
            ledger.note(error)
        if errors:
            raise errors[0]


@pytest.mark.looptime
async def test_a_write_is_reported_once_and_resolved_once_and_only_by_attempts(ledger, said):
    await deletes(ledger, "a")
    await deletes(ledger, "a", after=59)
    await asyncio.sleep(1000)  # However long the backoff, neither verdict comes by itself.
    assert said() == []
    await deletes(ledger, "b", "a")
    await deletes(ledger, "a", after=1000)
    assert said() == ["outstanding: reaper would delete pods shop/a"]
    with pytest.raises(TransportError):
        async with ledger.around(Attempt("reaper", "shop/web")):
            raise TransportError("a read failed")
    assert said() == []
    await deletes(ledger, after=1)
    await deletes(ledger)
    assert said() == ["resolved after 2060 s: reaper would delete pods shop/a"]
    assert ledger.wishes == []


@pytest.mark.looptime
async def test_writes_that_the_live_manager_keeps_up_with_leave_no_trace(ledger, said):
    for number in range(100):
        await deletes(ledger, f"p{number}", "after-the-failure", after=50)
        assert len(ledger.wishes) == 1
    await deletes(ledger, after=1000)
    ledger.note(refusal("POST", "/api/v1/namespaces/shop/events"))
    assert (said(), ledger.wishes) == ([], [])


async def test_work_with_its_own_schedule_sees_its_error_but_the_log_does_not(ledger):
    def record(*arguments):
        return logging.makeLogRecord({"levelno": logging.ERROR, "args": arguments})

    with pytest.raises(ReadOnlyError) as raised:
        await deletes(ledger, "a", again=None)
    ledger.ask_again()
    assert not is_worth_logging(record(raised.value))
    async with ledger.around(Attempt("reaper", "other")):
        assert is_worth_logging(record())
        ledger.note(raised.value)
        assert not is_worth_logging(record())
    assert is_worth_logging(record(TransportError("down")))


@pytest.mark.looptime
async def test_a_summary_says_none_only_when_it_knows(client, said):
    shadow, problems, tasks, asked = Shadow(client, 60), [], [], []
    shadow.accompany(
        SimpleNamespace(
            metrics=CollectorRegistry(), problems=problems.copy, task=lambda name: tasks.append
        )
    )
    watch = asyncio.create_task(tasks[0](None))

    async def next_summary():
        await asyncio.sleep(60)
        return said()[-1].removeprefix("summary: outstanding writes: ")

    await asyncio.sleep(1)
    assert await next_summary() == "unknown (too early to tell)"
    assert await next_summary() == "none"
    await deletes(shadow.ledger, "a", again=lambda: asked.append(True))
    assert await next_summary() == "none; undecided: 1 (reaper)"
    assert len(asked) == 4
    await deletes(shadow.ledger, "a")
    assert await next_summary() == "1 (reaper would delete pods shop/a)"
    await deletes(shadow.ledger)
    problems.append("pods: no watch")
    assert await next_summary() == "unknown (pods: no watch)"
    watch.cancel()
    with suppress(asyncio.CancelledError):
        await watch
    assert said() == ["final summary: outstanding writes: unknown (pods: no watch)"]


@pytest.mark.parametrize(
    ("method", "path", "metadata", "words"),
    [
        ("POST", PODS, {"generateName": "web-"}, "create pods shop/web-*"),
        ("POST", PODS, {"name": "db-0"}, "create pods shop/db-0"),
        ("POST", f"{PODS}/a/eviction", {}, "create pods/eviction shop/a"),
        ("DELETE", PODS, {}, "deletecollection pods shop/*"),
        ("PUT", "/api/v1/namespaces/shop/finalize", {}, "update namespaces/finalize shop"),
        ("DELETE", "/api/v1/namespaces/shop", {}, "delete namespaces shop"),
        ("PATCH", "/api/v1/nodes/a/status", {}, "patch nodes/status a"),
        ("PUT", "/apis/apps/v1/namespaces/n/sets/a/scale", {}, "update sets.apps/scale n/a"),
        ("PATCH", "/apis/x.io/v1/roles/system%3Aa", {}, "patch roles.x.io system:a"),
        ("POST", "/elsewhere", {}, "create /elsewhere"),
    ],
)
def test_words_for_a_write(method, path, metadata, words):
    assert str(write_of(refusal(method, path, {"metadata": metadata}))) == words


STORED = {
    "metadata": {"resourceVersion": "2", "managedFields": [{}], "labels": {"a": "b"}},
    "data": {"token": "old"},
    "items": [{"n": 1}, {"n": 2}],
}


@pytest.mark.parametrize(
    ("method", "body", "fields"),
    [
        ("PUT", {**STORED, "metadata": {"labels": {"a": "b"}}, "status": {"ready": 0}}, ""),
        ("PUT", {**STORED, "data": {"key": "new"}}, "data.key, data.token"),
        ("PUT", {**STORED, "items": [{"n": 1}, {"n": 3}]}, "items[1].n"),
        ("PATCH", {"metadata": {"resourceVersion": "1"}, "data": {"key": "new"}}, "data.key"),
        ("PATCH", {"metadata": {"labels": None}, "items": []}, "items, metadata.labels"),
        ("PATCH", [{"op": "test", "path": "/a"}, {"op": "add", "path": "/b", "value": 1}], "/b"),
        ("PATCH", dict.fromkeys("ABCDEFGHIJK", 1), "A, B, C, D, E, F, G, H, I, J and more"),
    ],
)
def test_fields_are_named_without_their_values(method, body, fields):
    assert changed_fields(refusal(method, PODS, body), json.dumps(STORED).encode()) == fields


@pytest.mark.parametrize(("more", "port"), [([], 0), (["--secure-port=10258"], 10258)])
def test_a_shadow_takes_neither_the_lease_nor_the_port(more, port):
    arguments = ["--shadow", "--bind-address=::1", "--use-service-account-credentials", *more]
    settings = flags.parse([*arguments, f"--authorization-kubeconfig={__file__}"], flags.GO_NAME)
    assert (settings.leader_election, settings.use_service_account_credentials) == (None, False)
    assert (settings.given.secure_port, settings.given.authorization_kubeconfig) == (port, None)
    assert "no effect: --leader-elect, --use-service-account-credentials" in settings.warnings[-1]


async def test_a_shadow_loads_no_provider_and_no_plug_in(plane, caplog, monkeypatch):
    plug_in = catalogue.Entry("backups", "backups", lambda _: pytest.fail("it was loaded"))
    monkeypatch.setattr(catalogue.plugins, "ENTRIES", (plug_in,))
    monkeypatch.setattr(catalogue, "CATALOGUE", [*catalogue.CATALOGUE, plug_in])
    caplog.set_level(logging.INFO, "pyinformer.kcm")
    chosen = "--controllers=service,route,cloud-node,cloud-node-lifecycle,backups,csrapproving"
    arguments = ["--shadow", chosen, "--cloud-provider=static", f"--kubeconfig={plane.kubeconfig}"]
    settings = await asyncio.to_thread(flags.parse, arguments)
    async with wiring.assembled(settings):
        assert settings.given.cloud is None
    assert caplog.text.count(": a shadow ") == 6


async def test_periodic_tasks_report_and_resolve(client, namespace, said):
    fleet, shadow, lines = Fleet(client, namespace), Shadow(client, 0.2), []
    caches = [CacheFilter(Node, selector=fleet.selector), CacheFilter(Pod, namespace=namespace)]
    manager = Manager("kcm", caches=caches, around=shadow.ledger.around)
    manager.add(PodGarbageCollector(0, period=0.05, quarantine=0))
    manager.add(NodeMonitor(ClusterHealth(600, 600, EvictionLimits(10)), 0.05))

    def has_said(count):
        lines.extend(said())
        return len(lines) >= count

    try:
        await fleet.add(f"{namespace}-up", ready="True")
        await fleet.add(down := f"{namespace}-down", ready="False")
        await fleet.place("stranded", "no-such-node")
        async with manager.running(shadow.client):
            await eventually(lambda: has_said(2))
            await fleet.report(down, Ready="True")
            await client.delete(Pod, "stranded", namespace=namespace, grace_period_seconds=0)
            await eventually(lambda: has_said(4))
    finally:
        await client.delete_collection(Node, selector=fleet.selector)
    taint = f"node-monitor would update nodes {down}"
    failure = f"pod-garbage-collector would patch pods/status {namespace}/stranded"
    assert sorted(lines[:2]) == [
        f"outstanding: {taint} (spec.taints)",
        f"outstanding: {failure} (status.conditions, status.observedGeneration, status.phase)",
    ]
    assert sorted(line.partition(" s: ")[2] for line in lines[2:]) == [taint, failure]
    assert shadow.ledger.wishes == []
