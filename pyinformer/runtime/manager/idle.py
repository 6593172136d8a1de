"""A manager's caches and controllers with no workers, for a caller that runs single reconciles."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ThreadCalls, track_thread_calls
from pyinformer.client import Client
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.gates import ALWAYS, Gate
from pyinformer.runtime.controller.declaring.controller import AddedController
from pyinformer.runtime.controller.loop.reconcile import Reconcile
from pyinformer.runtime.controller.loop.runner import ControllerRunner
from pyinformer.runtime.manager.lifespan import Lifespan, opened
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.settings import HOME


@asynccontextmanager
async def cluster_of(
    spec: ManagerSpec, client: Client, lifespans: Sequence[Lifespan[Any]] = ()
) -> AsyncIterator[Cluster]:
    track_thread_calls()
    host = TaskHost("the reconcile")
    async with (
        Cluster(HOME, client, spec, Metrics(), host, ThreadCalls()) as cluster,
        opened(lifespans, cluster.client, spec.shutdown_timeout),
        host,
    ):
        yield cluster


def runner_of(spec: ManagerSpec, added: AddedController, cluster: Cluster) -> ControllerRunner:
    """Its caches begin to sync. It sends Events only once the caller runs its recorder."""
    return ControllerRunner(added, cluster, Gate(), spec.clusters)


async def reconcile(runner: ControllerRunner, key: str) -> tuple[Reconcile, Exception | None]:
    """Returns the finished reconcile, and what it raised."""
    error = None
    with Reconcile(runner.loop.reconciler, key, ALWAYS, retries=0) as attempt:
        try:
            await attempt.run()
        except Exception as raised:
            error = raised
    return attempt, error
