"""`kcm dev`: a throwaway cluster on this machine."""

import logging
import shlex
from dataclasses import replace

import anyio
from rich.console import Console

from kcm import wiring
from kcm.command_line import Settings
from pyinformer import Client
from pyinformer.testing import ControlPlane, SimulatedNodes


async def run(settings: Settings) -> None:
    # This warning is about kcm's own requests, so the user can do nothing about it.
    logging.getLogger("pyinformer.client").addFilter(
        lambda record: "Endpoints is deprecated" not in record.getMessage()
    )
    options = settings.options
    console = Console(markup=False, highlight=False, soft_wrap=True)

    def step(text: str) -> None:
        console.print(f"· {text}", style="dim")

    async with (
        ControlPlane(progress=step) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as admin,
    ):
        step("registering the simulated nodes")
        interval = min(10, options.node_monitor_grace_period / 5)
        async with SimulatedNodes(admin, options.nodes, heartbeat_interval=interval):
            step("starting kcm")
            kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
            options = replace(options, kubeconfig=kubeconfig, use_service_account_credentials=True)
            settings = replace(settings, options=options)
            async with wiring.assembled(settings) as (manager, client), manager.running(client):
                await manager.wait_for_sync()
                console.print("\nThe cluster is up. In another terminal:\n", style="bold")
                console.print(_instructions(plane))
                console.print("\nCtrl-C stops it and removes everything.")
                await anyio.sleep_forever()


def _instructions(plane: ControlPlane) -> str:
    programs = plane.binary("kube-apiserver").parent
    return (
        f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
        f'  export PATH={shlex.quote(str(programs))}:"$PATH"\n'
        "  kubectl create deployment web --image=nginx --replicas=3\n"
        "  kubectl get pods --watch"
    )
