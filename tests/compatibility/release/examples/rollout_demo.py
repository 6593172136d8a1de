"""What `make demo` shows: on a real, local control plane, kcm rolls out a Deployment and
moves it off a node that dies."""

import asyncio
import sys
from collections.abc import Callable, Collection

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pyinformer import Client, SharedInformerFactory
from pyinformer.api.apps.v1 import Deployment, DeploymentSpec, ReplicaSet
from pyinformer.api.core.v1 import (
    Container,
    Node,
    Pod,
    PodSpec,
    PodTemplateSpec,
    Service,
    ServicePort,
    ServiceSpec,
    Toleration,
)
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta
from pyinformer.cli import run_command
from pyinformer.testing import ControlPlane, ControlPlaneError, PodBehaviour, SimulatedNodes

REPLICAS = 4
LABELS = {"app": "web"}
COLOURS = {"Ready": "green", "Terminating": "red", "NotReady": "red"}
# By default a node has 50 s of grace, and its pods wait five minutes more.
IMPATIENT = ["--node-monitor-grace-period=5s", "--node-monitor-period=500ms"]
BRIEFLY = Toleration(
    key="node.kubernetes.io/unreachable",
    operator="Exists",
    effect="NoExecute",
    toleration_seconds=3,
)
SERVICE = Service(
    metadata=ObjectMeta(name="web"), spec=ServiceSpec(selector=LABELS, ports=[ServicePort(port=80)])
)


class DemoFailed(Exception):
    pass


def web(image: str) -> Deployment:
    template = PodTemplateSpec(
        metadata=ObjectMeta(labels=LABELS),
        spec=PodSpec(containers=[Container(name="web", image=image)], tolerations=[BRIEFLY]),
    )
    return Deployment(
        metadata=ObjectMeta(name="web"),
        spec=DeploymentSpec(
            replicas=REPLICAS, selector=LabelSelector(match_labels=LABELS), template=template
        ),
    )


def state_of(obj: Pod | Node) -> str:
    if obj.metadata.deletion_timestamp:
        return "Terminating"
    if any((each.type, each.status) == ("Ready", "True") for each in obj.status.conditions):
        return "Ready"
    return "Pending" if obj.status.phase == "Pending" else "NotReady"


def coloured(obj: Pod | Node) -> Text:
    return Text(state_of(obj), COLOURS.get(state_of(obj), "yellow"))


class Show:
    def __init__(self, informers: SharedInformerFactory, live: Live) -> None:
        self.pods = informers.informer(Pod).store
        self._replica_sets = informers.informer(ReplicaSet).store
        self._nodes = informers.informer(Node).store
        self._slices = informers.informer(
            EndpointSlice, selector="kubernetes.io/service-name=web"
        ).store
        self._live = live

    def served(self) -> set[str]:
        """The pods that the Service sends traffic to."""
        endpoints = (each for part in self._slices.list() for each in part.endpoints)
        return {it.target_ref.name for it in endpoints if it.conditions.ready and it.target_ref}

    def _draw(self, caption: str) -> Group:
        sets = Table("ReplicaSet", "image", "wanted", "ready", box=None)
        for each in self._replica_sets.list():
            image = each.spec.template.spec.containers[0].image
            sets.add_row(each.name, image, str(each.spec.replicas), str(each.status.ready_replicas))
        pods, served = Table("Pod", "image", "node", "state", "endpoint", box=None), self.served()
        for pod in self.pods.list():
            image, address = pod.spec.containers[0].image, pod.status.pod_ip
            endpoint = address if pod.name in served else "-"
            pods.add_row(pod.name, image, pod.spec.node_name, coloured(pod), endpoint)
        nodes = Text("  ").join(Text(f" {it.name} ") + coloured(it) for it in self._nodes.list())
        return Group(Text(f"\n{caption}\n", "bold"), nodes, "", sets, "", pods)

    def all_ready(self, image: str, apart_from: Collection[str] = ()) -> bool:
        pods = [pod for pod in self.pods.list() if pod.name not in apart_from]
        seen = [(pod.spec.containers[0].image, state_of(pod)) for pod in pods]
        return seen == [(image, "Ready")] * REPLICAS and self.served() == {it.name for it in pods}

    def has_taints(self) -> bool:
        return any(node.spec.taints for node in self._nodes.list())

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


async def roll_out(client: Client, show: Show) -> None:
    await client.create(SERVICE)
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


async def lose_a_node(nodes: SimulatedNodes, show: Show) -> None:
    node = show.pods.list()[0].spec.node_name
    lost = {pod.name for pod in show.pods.list() if pod.spec.node_name == node}
    nodes.switch_off(node)
    await show.until(
        lambda: not lost & show.served(),
        f"Switching {node} off",
        f"kcm took the pods of the dead {node} out of the Service",
    )
    await show.until(
        lambda: show.all_ready("web:2.0", apart_from=lost),
        "Waiting for their tolerations to run out",
        "kcm moved them to other nodes, and the endpoints followed",
    )
    nodes.switch_on(node)
    await show.until(
        lambda: show.all_ready("web:2.0") and not show.has_taints(),
        f"Switching {node} on",
        f"kcm let {node} back in",
    )


async def main() -> None:
    console = Console(markup=False, highlight=False)

    def step(text: str) -> None:
        console.print(f"· {text}", style="dim")

    async with (
        ControlPlane(progress=step) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client, heartbeat_interval=0.5) as nodes,
        SharedInformerFactory(client) as informers,
    ):
        nodes.behave(PodBehaviour(start_after=0.7, ready_after=1.5, stop_after=0.7))
        step("starting kcm, with each controller under its stock RBAC role")
        kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
        flags = [f"--kubeconfig={kubeconfig}", "--use-service-account-credentials", *IMPATIENT]
        kcm = await plane.spawn("kcm", [sys.executable, "-m", "kcm", *flags])
        try:
            with Live(console=console, auto_refresh=False) as live:
                show = Show(informers, live)
                await roll_out(client, show)
                await lose_a_node(nodes, show)
        except DemoFailed as failure:
            raise DemoFailed(f"{failure}\nkcm's log:\n{kcm.log.read_text()}") from None
        console.print("\n\nFor a cluster of your own to play with, run: .venv/bin/kcm dev")


if __name__ == "__main__":
    sys.exit(run_command("demo", main, (ControlPlaneError, DemoFailed)))
