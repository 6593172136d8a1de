"""The process that runs the user's manager, with its CRDs, RBAC and webhooks, until it is ended.

Usage: python -m pyinformer.cli.dev.operator KUBECONFIG ARGUMENT...
"""

import argparse
import asyncio
import logging
import os
import sys
import uuid
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from pyinformer.api.admissionregistration.v1 import WebhookClientConfig
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli import dev, target
from pyinformer.cli.dev import display
from pyinformer.cli.process import configure_logging, run_command
from pyinformer.client import Client
from pyinformer.runtime import Manager, Serving
from pyinformer.runtime.crds import DefinitionError
from pyinformer.runtime.manifests.webhooks import is_converted
from pyinformer.runtime.serving import ServingError
from pyinformer.testing.accounts import service_account
from pyinformer.testing.crds import crds_to_install, install_crds
from pyinformer.testing.webhooks import installed, loopback_certificates, without_conversion

_POLL_SECONDS = 0.2


async def _install_before_serving(admin: Client, crds: list[CustomResourceDefinition]) -> None:
    """Installs CRDs without conversion, whose webhook has no address yet.

    An existing CRD that needs conversion is left as it is, since it may have objects to convert.
    """
    existing = {crd.name for crd in await admin.list(CustomResourceDefinition)}
    for crd in crds:
        if not (is_converted(crd) and crd.name in existing):
            await install_crds(admin, without_conversion(crd) if is_converted(crd) else crd)


async def _operate(manager: Manager, kubeconfig: Path, trace: str | None) -> None:
    spec = manager.spec
    spec.on_reconcile = display.show_reconcile
    directory = kubeconfig.with_name(f"webhooks-{uuid.uuid4().hex}")
    ca_bundle = await asyncio.to_thread(loopback_certificates, directory)
    webhooks = "127.0.0.1:0" if spec.serves_webhooks else None
    serving = Serving(trace=trace, webhooks=webhooks, certificates=directory)

    def reach(path: str) -> WebhookClientConfig:
        url = f"https://{manager.addresses['webhooks']}{path}"
        return WebhookClientConfig(url=url, ca_bundle=ca_bundle)

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        admin = await enter(Client.connect(kubeconfig=kubeconfig, qps=None))
        crds = await crds_to_install(manager, admin)
        await _install_before_serving(admin, crds)
        client = await enter(service_account(manager, admin))
        await enter(manager.running(client, serving=serving))
        await enter(installed(manager, crds, admin, reach))
        await manager.wait_for_sync()
        parts = [f"the CRD {crd.name}" for crd in crds]
        parts += (f"the webhook {name}" for name in spec.webhooks)
        display.say(f"{manager.name} is running with {', '.join(['its RBAC', *parts])}.", "bold")
        # A manager that has failed no longer leads, and leaving its block raises the error.
        while manager.is_leader:
            await asyncio.sleep(_POLL_SECONDS)


def main(kubeconfig: str, *arguments: str) -> int:
    parser = argparse.ArgumentParser("pyinformer dev")
    dev.add_arguments(parser)
    given = parser.parse_args(arguments)
    level = logging.getLevelNamesMapping()[given.log_level.upper()]
    configure_logging(level)
    formatter = display.AdvisingFormatter()
    logging.getLogger().handlers[0].setFormatter(formatter)
    # Code that connects by itself must reach this cluster, and never the user's real one.
    os.environ["KUBECONFIG"] = kubeconfig
    # Bytecode is checked by size and whole seconds, so it could hide the next of two quick saves.
    sys.dont_write_bytecode = True
    try:
        manager, module, _ = target.load(given)
        logging.getLogger(module.partition(".")[0]).setLevel(level)
        operate = partial(_operate, manager, Path(kubeconfig), given.trace_address)
        return run_command("pyinformer dev", operate, (ServingError, DefinitionError))
    except (target.TargetError, DefinitionError) as error:
        display.say(f"pyinformer dev: {error}", "red")
    except Exception as error:
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if error is not formatter.last_error:
            display.show_error(error)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
