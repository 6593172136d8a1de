"""Usage: python -m pyinformer.cli.perturbed {install RESULT_FILE | operate SOCKET} MODULE[:NAME]

`install` puts the manager's CRDs, RBAC and webhooks in force for as long as it runs. `operate` runs
its controllers. Both connect as KUBECONFIG says.
"""

import argparse
import asyncio
import json
import logging
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import anyio

from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.cli import target
from pyinformer.cli.perturbed.work import Work
from pyinformer.cli.process import configure_logging, run_command
from pyinformer.client import Client, NotFound
from pyinformer.runtime import LeaderElection, Manager, Serving
from pyinformer.runtime.crds import DefinitionError
from pyinformer.runtime.serving import ServingError
from pyinformer.testing.accounts import installation_of, service_account, token_for
from pyinformer.testing.crds import crds_to_install, install_crds
from pyinformer.testing.webhooks import loopback_certificates, running_with_webhooks

_FOR_EVER = 2**30


async def _install(manager: Manager, result: Path) -> None:
    spec, where = manager.spec, installation_of(manager)
    async with Client.connect(qps=None) as admin, AsyncExitStack() as stack:
        client = await stack.enter_async_context(service_account(manager, admin))
        if spec.serves_webhooks:
            # With a Lease that it never gets, the manager has its caches and reconciles nothing.
            with suppress(NotFound):
                await admin.delete(Lease, where.name, namespace=where.namespace)
            taken = LeaseSpec(holder_identity="the test", lease_duration_seconds=_FOR_EVER)
            await admin.create(Lease(metadata=where.metadata(), spec=taken))
            election = LeaderElection(namespace=where.namespace)
            standby = running_with_webhooks(manager, admin, result.parent, client, election)
            await stack.enter_async_context(standby)
        else:
            await install_crds(admin, *await crds_to_install(manager, admin))
        controlled = (
            spec.namespaces_for(each.controller.kind) for each in spec.controllers.values()
        )
        limits = [name for names in controlled for name in names] or list(spec.namespaces or ())
        installed = {
            "token": (await token_for(admin, where))[0],
            "namespace": where.namespace,
            "watched": limits[0] if limits else "",
            "imports": [name for name in sys.modules if name.startswith("pyinformer.api.")],
        }
        draft = anyio.Path(result.with_suffix(".draft"))
        await draft.write_text(json.dumps(installed))
        await draft.rename(result)
        await anyio.sleep_forever()


async def _operate(manager: Manager, socket: Path) -> None:
    spec, serving = manager.spec, Serving()
    if spec.serves_webhooks:
        certificates = socket.with_suffix(".tls")
        await asyncio.to_thread(loopback_certificates, certificates)
        serving = Serving(webhooks="127.0.0.1:0", certificates=certificates)
    work = Work(spec.around)
    spec.around = work.around
    async with (
        await asyncio.start_unix_server(work.answer, socket),
        Client.connect(qps=None, user_agent=manager.name) as client,
    ):
        await manager.run(client, serving=serving)


def main() -> int | str:
    roles = {"install": _install, "operate": _operate}
    parser = argparse.ArgumentParser("assert_resilient")
    parser.add_argument("role", choices=roles)
    parser.add_argument("file", type=Path)
    target.add_arguments(parser)
    given = parser.parse_args()
    configure_logging(logging.INFO)
    try:
        manager, module, _ = target.load(given)
    except (target.TargetError, DefinitionError) as error:
        return str(error)
    logging.getLogger(module.partition(".")[0]).setLevel(logging.INFO)
    role = partial(roles[given.role], manager, given.file)
    return run_command(manager.name, role, (ServingError, DefinitionError))
