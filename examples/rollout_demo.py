"""What `make demo` shows: kcm rolls out a Deployment on a real, local control plane."""

import asyncio
import sys
from collections.abc import Callable

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pyinformer import Client, SharedInformerFactory
from pyinformer.api import find_condition
from pyinformer.api.apps.v1 import Deployment, DeploymentSpec, ReplicaSet
from pyinformer.api.core.v1 import Container, Pod, PodSpec, PodTemplateSpec
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta
from pyinformer.cli import run_command
from pyinformer.testing import ControlPlane, ControlPlaneError, PodBehaviour, SimulatedNodes

REPLICAS = 4
LABELS = {"app": "web"}
COLOURS = {"Ready": "green", "Terminating": "red"}


class DemoFailed(Exception):
    pass


def web(image: str) -> Deployment:
    template = PodTemplateSpec(
        metadata=ObjectMeta(labels=LABELS),
        spec=PodSpec(containers=[Container(name="web", image=image)]),
    )
    return Deployment(
        metadata=ObjectMeta(name="web"),
        spec=DeploymentSpec(
            replicas=REPLICAS, selector=LabelSelector(match_labels=LABELS), template=template
        ),
    )


def state_of(pod: Pod) -> str:
    if pod.metadata.deletion_timestamp:
        return "Terminating"
    ready = find_condition(pod.status.conditions, "Ready")
    return "Ready" if ready and ready.status == "True" else pod.status.phase


class Show:
    def __init__(self, informers: SharedInformerFactory, live: Live) -> None:
        self.pods = informers.informer(Pod).store
        self._replica_sets = informers.informer(ReplicaSet).store
        self._live = live

    def _draw(self, caption: str) -> Group:
        sets = Table("ReplicaSet", "image", "wanted", "ready", box=None)
        for each in self._replica_sets.list():
            image = each.spec.template.spec.containers[0].image
            sets.add_row(each.name, image, str(each.spec.replicas), str(each.status.ready_replicas))
        pods = Table("Pod", "image", "node", "state", box=None)
        for pod in self.pods.list():
            state = Text(state_of(pod), COLOURS.get(state_of(pod), "yellow"))
            pods.add_row(pod.name, pod.spec.containers[0].image, pod.spec.node_name, state)
        return Group(Text(f"\n{caption}\n", "bold"), sets, "", pods)

    def all_ready(self, image: str) -> bool:
        seen = [(pod.spec.containers[0].image, state_of(pod)) for pod in self.pods.list()]
        return seen == [(image, "Ready")] * REPLICAS

    async def until(self, done: Callable[[], bool], doing: str, result: str) -> None:
        try:
            async with asyncio.timeout(90):
                while not done():
                    self._live.update(self._draw(f"{doing} ..."), refresh=True)
                    await asyncio.sleep(0.1)
        except TimeoutError:
            raise DemoFailed(f"this did not finish in time: {doing}") from None
        self._live.update(self._draw(result), refresh=True)
        self._live.console.print(f"✓ {result}", style="green")
        await asyncio.sleep(1)


async def perform(client: Client, show: Show) -> None:
    await client.apply(web("web:1.0"), field_manager="demo")
    await show.until(
        lambda: show.all_ready("web:1.0"),
        "Creating the Deployment",
        f"kcm created {REPLICAS} pods of web:1.0",
    )
    await client.apply(web("web:2.0"), field_manager="demo")
    await show.until(
        lambda: show.all_ready("web:2.0"), "Rolling to web:2.0", "kcm rolled them to web:2.0"
    )
    victim = show.pods.list()[0]
    await client.delete(Pod, victim.name)
    await show.until(
        lambda: victim.key not in show.pods and show.all_ready("web:2.0"),
        f"Deleting {victim.name}",
        f"kcm replaced the deleted pod {victim.name}",
    )


async def main() -> None:
    console = Console(markup=False, highlight=False)

    def step(text: str) -> None:
        console.print(f"· {text}", style="dim")

    async with (
        ControlPlane(progress=step) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client) as nodes,
        SharedInformerFactory(client) as informers,
    ):
        nodes.behave(PodBehaviour(start_after=0.7, ready_after=1.5, stop_after=0.7))
        step("starting kcm, with each controller under its stock RBAC role")
        kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
        flags = [f"--kubeconfig={kubeconfig}", "--use-service-account-credentials"]
        kcm = await plane.spawn("kcm", [sys.executable, "-m", "kcm", *flags])
        try:
            with Live(console=console, auto_refresh=False) as live:
                await perform(client, Show(informers, live))
        except DemoFailed as failure:
            raise DemoFailed(f"{failure}\nkcm's log:\n{kcm.log.read_text()}") from None
        console.print("\n\nFor a cluster of your own to play with, run: .venv/bin/kcm dev")


if __name__ == "__main__":
    sys.exit(run_command("demo", main, (ControlPlaneError, DemoFailed)))
