"""The metrics that the Go binary marks STABLE. They are here because one counts nodes."""

from datetime import timedelta
from functools import partial

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from batch_objects import ago, cronjob, indexed, job, on_exit
from job_driver import JobRun
from node_driver import NOT_READY
from ports import free_port
from pyinformer.api.batch.v1 import Job
from sandbox import Sandbox, becomes
from waiting import eventually

PORT = free_port()
CONTROLLERS = ["job", "cronjob", "nodelifecycle"]
FLAGS = [
    f"--secure-port={PORT}",
    "--bind-address=127.0.0.1",
    "--authorization-always-allow-paths=/metrics",
    "--node-monitor-period=200ms",
    "--node-eviction-rate=10",
]

SKEW = "cronjob_controller_job_creation_skew_duration_seconds"
PODS = "job_controller_job_pods_finished"
SYNC_SECONDS = "job_controller_job_sync_duration_seconds"
SYNCS = "job_controller_job_syncs"
JOBS = "job_controller_jobs_finished"
EVICTIONS = "node_collector_evictions"
STABLE = {
    SKEW: ("histogram", set()),
    PODS: ("counter", {"completion_mode", "result"}),
    SYNC_SECONDS: ("histogram", {"action", "completion_mode", "result"}),
    SYNCS: ("counter", {"action", "completion_mode", "result"}),
    JOBS: ("counter", {"completion_mode", "reason", "result"}),
    EVICTIONS: ("counter", {"zone"}),
}
BUCKETS = {
    SKEW: "1 2 4 8 16 32 64 128 256 512 +Inf",
    SYNC_SECONDS: "0.004 0.008 0.016 0.032 0.064 0.128 0.256 0.512 1.024 2.048 4.096 8.192 "
    "16.384 32.768 65.536 +Inf",
}


async def scrape():
    async with aiohttp.ClientSession() as http:
        try:
            response = await http.get(f"https://127.0.0.1:{PORT}/metrics", ssl=False)
        except aiohttp.ClientConnectorError:
            return {}
        return {each.name: each for each in text_string_to_metric_families(await response.text())}


async def series(name, suffix="_total"):
    """The values, by their labels in the order of the labels' names."""
    family = (await scrape()).get(name)
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for sample in (family.samples if family else ())
        if sample.name == name + suffix
    }


async def pods_are_counted(ns):
    async def start(manifest, count):
        run = await JobRun.of(ns, manifest)
        return run, await pods_of(run, count)

    async def pods_of(run, count):
        async def unfinished():
            found = [p for p in await ns.children(run.obj) if p.status.phase == "Pending"]
            return len(found) == count and sorted(found, key=lambda pod: pod.name)

        return await eventually(unfinished)

    policy = {"rules": [on_exit("Ignore", 42)]}
    run, (first, second) = await start(
        job("passes", completions=2, parallelism=2, podFailurePolicy=policy), 2
    )
    await run.end(first, 1)
    await run.end(second, 42)
    for pod in await pods_of(run, 2):
        await run.end(pod)
    await run.completes(succeeded=2, failed=1)

    run, (pod,) = await start(job("fails", backoffLimit=0), 1)
    await run.end(pod, 1)
    await run.fails(failed=1)

    # A finished index that scaling down removes stays counted, and hides no later one.
    run, pods = await start(indexed(4, "shrinks"), 4)
    await run.end(pods[3])
    await run.reports(active=3, succeeded=1, completedIndexes="3")
    await run.edit(completions=2, parallelism=2)
    for pod in await pods_of(run, 2):
        await run.end(pod)
    await run.completes(succeeded=2, completedIndexes="0,1")

    await becomes(
        partial(series, PODS),
        {
            ("NonIndexed", "succeeded"): 2,
            ("NonIndexed", "failed"): 2,
            ("Indexed", "succeeded"): 3,
            ("Indexed", "failed"): 0,
        },
    )
    await becomes(
        partial(series, JOBS),
        {
            ("NonIndexed", "CompletionsReached", "succeeded"): 1,
            ("NonIndexed", "BackoffLimitExceeded", "failed"): 1,
            ("Indexed", "CompletionsReached", "succeeded"): 1,
        },
    )


async def syncs_are_counted(ns):
    # The server refuses this Job's pods, since their priority class does not exist.
    refused = job("refused", template={"spec": {"priorityClassName": "absent"}})
    await ns.create(refused)

    async def check():
        syncs = await series(SYNCS)
        assert syncs == await series(SYNC_SECONDS, "_count")
        assert ("pods_created", "NonIndexed", "error") in syncs
        assert ("tracking", "NonIndexed", "success") in syncs
        assert ("reconciling", "NonIndexed", "success") in syncs
        # A sync may also lose a conflict, so its result is left open.
        actions = {(action, mode) for action, mode, _ in syncs if action.startswith("pods_")}
        assert actions == {
            ("pods_created", "NonIndexed"),
            ("pods_created", "Indexed"),
            ("pods_deleted", "Indexed"),
        }
        return True

    await eventually(check)


async def a_late_run_is_observed(ns):
    assert await series(SKEW, "_count") == {(): 0}
    due, hourly = ago(100), await ns.create(cronjob("@every 1h"))
    await ns.patch(hourly, status={"lastScheduleTime": due - timedelta(hours=1)})
    (started,) = await eventually(lambda: ns.children(hourly, Job))
    late = (started.metadata.creation_timestamp - due).total_seconds()
    await becomes(partial(series, SKEW, "_sum"), {(): late})
    assert await series(SKEW, "_count") == {(): 1}


async def evictions_are_counted_by_zone(fleet):
    def placed(zone):
        return {"topology.kubernetes.io/region": "eu", "topology.kubernetes.io/zone": zone}

    await fleet.add("healthy", labels=placed("a"), ready="True")
    await fleet.add("sick", labels=placed("b"), ready="True")
    await fleet.add("nowhere", ready="True")
    zones = ("eu:\0:a",), ("eu:\0:b",), ("",)
    await becomes(partial(series, EVICTIONS), dict.fromkeys(zones, 0))
    for name in "sick", "nowhere":
        await fleet.report(name, Ready="False")
        await fleet.gets_taints(name, NOT_READY)
    await becomes(partial(series, EVICTIONS), dict(zip(zones, [0, 1, 1], strict=True)))


async def test_the_stable_metrics(client, namespace, plane, fleet, pytestconfig):
    ns = Sandbox(client, namespace, plane, behave=None)
    await eventually(scrape, timeout=60)
    await pods_are_counted(ns)
    await syncs_are_counted(ns)
    await a_late_run_is_observed(ns)
    await evictions_are_counted_by_zone(fleet)

    families = await scrape()
    for name, (type, labels) in STABLE.items():
        samples = families[name].samples
        assert families[name].type == type
        assert all(sample.labels.keys() - {"le"} == labels for sample in samples)
        bounds = dict.fromkeys(each.labels["le"] for each in samples if "le" in each.labels)
        assert " ".join(bounds) == BUCKETS.get(name, "")
    if pytestconfig.getoption("manager") == "go":
        marked = {name for name, each in families.items() if "[STABLE]" in each.documentation}
        assert marked == STABLE.keys()
