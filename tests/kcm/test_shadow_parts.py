"""Shadow mode: pending writes in virtual time, their descriptions, flags and periodic tasks."""

import asyncio
import json
import logging
from contextlib import suppress
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from kcm import catalogue, command_line, wiring
from kcm.shadow.pending_writes import PendingWrites, is_worth_logging
from kcm.shadow.shadow import Shadow
from kcm_controllers.lifecycle.podgc import PodGarbageCollector
from kcm_controllers.nodes.nodelifecycle import ClusterHealth, EvictionLimits, NodeMonitor
from node_driver import Fleet
from pyinformer import Manager
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import Event, Namespace, Node, Pod
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import Eviction
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.cli.withheld_writes import changed_fields, describe
from pyinformer.client import ReadOnlyError, TransportError
from pyinformer.runtime import Attempt, CacheFilter
from waiting import eventually


def refusal(verb, name="", body=None, kind=Pod):
    error = ReadOnlyError(
        {"replace": "PUT"}.get(verb, verb.upper()), "/", json.dumps(body or {}).encode()
    )
    error.verb, error.resource_type, error.namespace, error.name = (
        verb,
        kind.resource_type,
        "shop",
        name,
    )
    return error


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
def pending():
    async def fields(_):
        return ""

    return PendingWrites(60, fields)


async def deletes(pending, *names, after=0, again=lambda: None):
    """An attempt that tries to delete these pods."""
    await asyncio.sleep(after)
    async with pending.around(Attempt("reaper", "shop/web", again)):
        errors = [refusal("delete", name) for name in names]
        for error in errors:
            pending.note(error)
        if errors:
            raise errors[0]


@pytest.mark.looptime
async def test_a_write_is_reported_once_and_resolved_once_and_only_by_attempts(pending, said):
    await deletes(pending, "a")
    await deletes(pending, "a", after=59)
    await asyncio.sleep(1000)  # However long the backoff, neither verdict comes by itself.
    assert said() == []
    await deletes(pending, "b", "a")
    await deletes(pending, "a", after=1000)
    assert said() == ["outstanding: reaper would delete pods shop/a"]
    with pytest.raises(TransportError):
        async with pending.around(Attempt("reaper", "shop/web")):
            raise TransportError("a read failed")
    assert said() == []
    await deletes(pending, after=1)
    await deletes(pending)
    assert said() == ["resolved after 2060 s: reaper would delete pods shop/a"]
    assert pending.writes == []


@pytest.mark.looptime
async def test_writes_that_the_live_manager_keeps_up_with_leave_no_trace(pending, said):
    for number in range(100):
        await deletes(pending, f"p{number}", "after-the-failure", after=50)
        assert len(pending.writes) == 1
    await deletes(pending, after=1000)
    pending.note(refusal("create", kind=Event))
    assert (said(), pending.writes) == ([], [])


async def test_work_with_its_own_schedule_sees_its_error_but_the_log_does_not(pending):
    def record(*arguments):
        return logging.makeLogRecord({"levelno": logging.ERROR, "args": arguments})

    with pytest.raises(ReadOnlyError) as raised:
        await deletes(pending, "a", again=None)
    pending.requeue_all()
    assert not is_worth_logging(record(raised.value))
    async with pending.around(Attempt("reaper", "other")):
        assert is_worth_logging(record())
        pending.note(raised.value)
        assert not is_worth_logging(record())
    assert is_worth_logging(record(TransportError("down")))


@pytest.mark.looptime
async def test_a_summary_says_none_only_when_it_knows(client, said):
    shadow, problems, tasks, asked = Shadow(client, 60), [], [], []
    shadow.add_to(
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
    await deletes(shadow.pending, "a", again=lambda: asked.append(True))
    assert await next_summary() == "none; undecided: 1 (reaper)"
    assert len(asked) == 4
    # Exactly one period could come out a little short in floating point.
    await deletes(shadow.pending, "a", after=1)
    assert await next_summary() == "1 (reaper would delete pods shop/a)"
    await deletes(shadow.pending)
    problems.append("pods: no watch")
    assert await next_summary() == "unknown (pods: no watch)"
    watch.cancel()
    with suppress(asyncio.CancelledError):
        await watch
    assert said() == ["final summary: outstanding writes: unknown (pods: no watch)"]


def in_shop(kind, **metadata):
    return kind(metadata=ObjectMeta(namespace="shop", **metadata))


WRITES = {
    "create pods shop/web-*": lambda c: c.create(in_shop(Pod, generate_name="web-")),
    "create pods shop/db-0": lambda c: c.create(in_shop(Pod, name="db-0")),
    "create pods/eviction shop/a": lambda c: c.subresource(
        Pod, "a", "eviction", namespace="shop"
    ).create(Eviction()),
    "deletecollection pods shop/*": lambda c: c.delete_collection(Pod, namespace="shop"),
    "update namespaces/finalize shop": lambda c: c.replace(
        Namespace(metadata=ObjectMeta(name="shop")), subresource="finalize"
    ),
    "delete namespaces shop": lambda c: c.delete(Namespace, "shop"),
    "patch nodes/status a": lambda c: c.patch(Node, "a", {}, subresource="status"),
    "update deployments.apps/scale n/a": lambda c: c.subresource(
        Deployment, "a", "scale", namespace="n"
    ).replace(Scale()),
    "patch clusterroles.rbac.authorization.k8s.io system:a": lambda c: c.patch(
        ClusterRole, "system:a", {}
    ),
    "post /elsewhere": lambda c: c.request("POST", "/elsewhere"),
}


@pytest.mark.parametrize("words", WRITES)
async def test_words_for_a_write(client, words):
    with pytest.raises(ReadOnlyError) as raised:
        await WRITES[words](client.read_only())
    assert str(describe(raised.value)) == words


STORED = {
    "metadata": {"resourceVersion": "2", "managedFields": [{}], "labels": {"a": "b"}},
    "data": {"token": "old"},
    "items": [{"n": 1}, {"n": 2}],
}


@pytest.mark.parametrize(
    ("verb", "body", "fields"),
    [
        ("replace", {**STORED, "metadata": {"labels": {"a": "b"}}, "status": {"ready": 0}}, ""),
        ("replace", {**STORED, "data": {"key": "new"}}, "data.key, data.token"),
        ("replace", {**STORED, "items": [{"n": 1}, {"n": 3}]}, "items[1].n"),
        ("patch", {"metadata": {"resourceVersion": "1"}, "data": {"key": "new"}}, "data.key"),
        ("patch", {"metadata": {"labels": None}, "items": []}, "items, metadata.labels"),
        ("patch", [{"op": "test", "path": "/a"}, {"op": "add", "path": "/b", "value": 1}], "/b"),
        ("patch", dict.fromkeys("ABCDEFGHIJK", 1), "A, B, C, D, E, F, G, H, I, J and more"),
    ],
)
def test_fields_are_named_without_their_values(verb, body, fields):
    assert changed_fields(refusal(verb, "a", body), json.dumps(STORED).encode()) == fields


@pytest.mark.parametrize(("more", "port"), [([], 0), (["--secure-port=10258"], 10258)])
def test_a_shadow_takes_neither_the_lease_nor_the_port(more, port):
    arguments = ["--shadow", "--bind-address=::1", "--use-service-account-credentials", *more]
    settings = command_line.parse(
        [*arguments, f"--authorization-kubeconfig={__file__}"], command_line.GO_NAME
    )
    assert (settings.leader_election, settings.options.use_service_account_credentials) == (
        None,
        False,
    )
    assert (settings.options.secure_port, settings.options.authorization_kubeconfig) == (port, None)
    assert settings.warnings[-1].endswith(
        "--authorization-kubeconfig, --leader-elect, --use-service-account-credentials"
    )


async def test_a_shadow_loads_no_provider_and_no_plug_in(plane, caplog, monkeypatch):
    plug_in = catalogue.Entry("backups", "backups", lambda *_: pytest.fail("it was loaded"))
    monkeypatch.setattr("kcm_controllers.cloud.static.provider", plug_in.create)
    monkeypatch.setattr(catalogue.plugins, "ENTRIES", (plug_in,))
    monkeypatch.setattr(catalogue, "CATALOGUE", [*catalogue.CATALOGUE, plug_in])
    caplog.set_level(logging.INFO, "pyinformer.kcm")
    chosen = "--controllers=service,route,cloud-node,cloud-node-lifecycle,backups,csrapproving"
    arguments = ["--shadow", chosen, "--cloud-provider=static", f"--kubeconfig={plane.kubeconfig}"]
    settings = await asyncio.to_thread(command_line.parse, arguments)
    async with wiring.assembled(settings):
        assert caplog.text.count(": a shadow ") == 6


async def test_periodic_tasks_report_and_resolve(client, namespace, said):
    fleet, shadow, lines = Fleet(client, namespace), Shadow(client, 0.2), []
    caches = [CacheFilter(Node, selector=fleet.selector), CacheFilter(Pod, namespace=namespace)]
    manager = Manager("kcm", caches=caches, around=shadow.pending.around)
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
    taint = f"node-monitor would patch nodes {down}"
    failure = f"pod-garbage-collector would patch pods/status {namespace}/stranded"
    assert sorted(lines[:2]) == [
        f"outstanding: {taint} (spec.taints)",
        f"outstanding: {failure} (status.conditions, status.observedGeneration, status.phase)",
    ]
    assert sorted(line.partition(" s: ")[2] for line in lines[2:]) == [taint, failure]
    assert shadow.pending.writes == []
