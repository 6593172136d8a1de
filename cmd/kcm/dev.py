"""`kcm dev`: a throwaway cluster on this machine."""

import logging
from dataclasses import replace

import anyio
from rich.console import Console

from kcm import wiring
from kcm.settings import Settings
from pyinformer.testing.local_cluster import KCM_USER, local_cluster, shell_exports

_FIRST_STEPS = (
    "kubectl create deployment web --image=nginx --replicas=3",
    "kubectl get pods --watch",
)


async def run(settings: Settings) -> None:
    # This warning is about kcm's own requests, so the user can do nothing about it.
    logging.getLogger("pyinformer.client").addFilter(
        lambda record: "Endpoints is deprecated" not in record.getMessage()
    )
    options = settings.options
    console = Console(markup=False, highlight=False, soft_wrap=True)

    def step(text: str) -> None:
        console.print(f"· {text}", style="dim")

    interval = min(10, options.node_monitor_grace_period / 5)
    async with local_cluster(step, options.nodes, interval) as (plane, _):
        step("starting kcm")
        kubeconfig = plane.kubeconfig_for(KCM_USER)
        options = replace(options, kubeconfig=kubeconfig, use_service_account_credentials=True)
        settings = replace(settings, options=options)
        async with wiring.assembled(settings) as (manager, client), manager.running(client):
            await manager.wait_for_sync()
            console.print("\nThe cluster is up. In another terminal:\n", style="bold")
            for line in *shell_exports(plane), *_FIRST_STEPS:
                console.print(f"  {line}")
            console.print("\nCtrl-C stops it and removes everything.")
            await anyio.sleep_forever()
