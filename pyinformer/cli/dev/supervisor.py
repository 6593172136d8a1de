"""The process that keeps the local cluster, and starts the operator again after each change."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from pyinformer.api.admissionregistration.v1 import (
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
)
from pyinformer.cli.dev.display import say, step
from pyinformer.cli.dev.sources import Sources, WatchError
from pyinformer.client import Client, KubernetesError, NotFound
from pyinformer.testing import ControlPlane
from pyinformer.testing.control_plane.process import Supervised
from pyinformer.testing.local_cluster import local_cluster, running_kcm, shell_exports

_STOP_SECONDS = 5
"""How long the operator gets to finish its reconciles and close its lifespans."""
_POLL_SECONDS = 0.1
_MAX_NAMED_FILES = 3


async def run(sources: Sources, nodes: int, arguments: Sequence[str]) -> None:
    """`arguments` are those of `pyinformer dev`, which the operator's process parses again."""
    changes = sources.changes()
    async with local_cluster(step, nodes) as (plane, admin):
        step("starting kcm")
        async with running_kcm(plane, admin):
            say("\nThe cluster is up. In another terminal:\n", "bold")
            for line in *shell_exports(plane), "kubectl get crds,nodes":
                say(f"  {line}")
            say("\nSaving a file reloads the operator. Ctrl-C stops it and removes everything.\n")
            await _reload_on(changes, plane, admin, arguments)


async def _reload_on(
    changes: AsyncIterator[list[Path]], plane: ControlPlane, admin: Client, arguments: Sequence[str]
) -> None:
    module = "pyinformer.cli.dev.operator"
    command = [sys.executable, "-u", "-P", "-m", module, str(plane.kubeconfig), *arguments]
    while True:
        operator = await anyio.to_thread.run_sync(Supervised, command)
        try:
            files = await _next_change(changes, operator, admin)
            names = [os.path.relpath(each) for each in files[:_MAX_NAMED_FILES]]
            more = f" and {len(files) - len(names)} more" if len(files) > len(names) else ""
            step(f"reloading, since {', '.join(names)}{more} changed")
        finally:
            await operator.stop(_STOP_SECONDS)
        await _remove_webhooks(admin)


async def _next_change(
    changes: AsyncIterator[list[Path]], operator: Supervised, admin: Client
) -> list[Path]:
    async def report_exit() -> None:
        while operator.exit_code is None:
            await asyncio.sleep(_POLL_SECONDS)
        code = await operator.stop()
        await _remove_webhooks(admin)
        say(f"The operator has exited with status {code}. Waiting for the next save.", "bold red")

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(report_exit)
            files = await anext(changes)
            group.cancel_scope.cancel()
    except* (WatchError, KubernetesError) as errors:
        raise errors.exceptions[0] from None
    return files


async def _remove_webhooks(admin: Client) -> None:
    """Deletes the operator's webhook configurations, which would refuse writes while it is down.

    They are recognised by their canary webhook, whose name ends in `.pyinformer.test`.
    """
    for kind in MutatingWebhookConfiguration, ValidatingWebhookConfiguration:
        for each in await admin.list(kind):
            hooks = each.to_dict().get("webhooks", ())
            if any(hook["name"].endswith(".pyinformer.test") for hook in hooks):
                with suppress(NotFound):
                    await admin.delete(kind, each.name)
