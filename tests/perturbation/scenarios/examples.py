import sys
from contextlib import asynccontextmanager

from commands import EXAMPLES, PYINFORMER
from config_replicator import ROLE
from database.kinds import Database
from objects import config_map
from pyinformer import Client, load_yaml
from pyinformer.api.core.v1 import ConfigMap, Namespace, Node, Secret
from pyinformer.testing import PodBehaviour, SimulatedNodes
from pyinformer.testing.namespaces import create_namespace
from pyinformer.testing.provisioner import simulated_storage
from secret_copier import FROM, SHARE
from tests.perturbation.scenarios.nodes import node
from tests.perturbation.scenarios.scenario import Scenario, create, delete, edit, step
from web import Web, WebSpec
from workloads import bare_pod
from zone_labeller import ZONE

CONFIG, SHOP = load_yaml((EXAMPLES / "database" / "sample.yaml").read_bytes())
SECRET = Secret(metadata={"name": "tls", "labels": {SHARE: ""}}, data={"key": b"1"})
hubs = []


async def ask_for_copies(client, namespace):
    await client.create(Namespace(metadata={"name": "borrower", "labels": {FROM: namespace}}))


@asynccontextmanager
async def hub(cluster):
    """The operator writes only to its members, so the cluster under test is one of those."""
    async with Client.connect(kubeconfig=cluster.original.kubeconfig, qps=None) as client:
        hubs.append(client)
        yield


def at_the_hub(action):
    async def play(client, namespace):
        await create_namespace(hubs[-1], namespace)
        await action(hubs[-1], namespace)

    return play


def replicator(cluster):
    home = cluster.original.kubeconfig_for("replicator", ["system:masters"])
    script = 'mkdir -p "$0.d" && cp "$0" "$0.d/member" && MEMBERS="$0.d" exec "$@"'
    return [
        *("sh", "-c", script, "{kubeconfig}", *PYINFORMER, "run"),
        *(EXAMPLES / "config_replicator.py", f"--kubeconfig={home}"),
        *("--watch-namespace={namespace}", "--health-address=off", "--trace-address=off"),
    ]


@asynccontextmanager
async def finishing_backups(cluster):
    async with SimulatedNodes(cluster.admin, 1) as nodes, simulated_storage(cluster.admin):
        nodes.behave(PodBehaviour(exit_after=0.1), selector="batch.kubernetes.io/job-name")
        yield


SCENARIOS = [
    Scenario(
        "web",
        [
            step("create", create(Web(metadata={"name": "shop"}, spec=WebSpec(image="shop:1")))),
            step("change", edit(Web, "shop", spec={"image": "shop:2", "replicas": 2})),
        ],
        operator="web",
        others=("*",),
    ),
    Scenario(
        "database",
        [
            step("create", create(CONFIG), create(SHOP)),
            step(
                "configure", edit(ConfigMap, CONFIG.name, data={"postgresql.conf": "port = 5432"})
            ),
            step("delete", delete(Database, SHOP.name)),
        ],
        operator="tests.perturbation.unprobed_database",
        others=(
            "garbagecollector",
            "statefulset",
            "job",
            "persistentvolume-binder",
            "pvc-protection",
        ),
        beside=finishing_backups,
    ),
    Scenario(
        "secret_copier",
        [
            step("share", ask_for_copies, create(SECRET)),
            step("change", edit(Secret, "tls", stringData={"key": "2"})),
            step("delete", delete(Secret, "tls")),
        ],
        operator="secret_copier",
    ),
    Scenario(
        "zone_labeller",
        [
            step(
                "place",
                create(node("a").merge({"metadata": {"labels": {ZONE: "1"}}})),
                create(bare_pod("p", nodeName="a")),
            ),
            step("move", edit(Node, "a", metadata={"labels": {ZONE: "2"}})),
        ],
        operator=lambda cluster: [sys.executable, EXAMPLES / "zone_labeller.py"],
    ),
    Scenario(
        "config_replicator",
        [
            step(
                "create",
                at_the_hub(
                    create(config_map("c", "").merge({"metadata": {"labels": {ROLE: "original"}}}))
                ),
            ),
            step("change", at_the_hub(edit(ConfigMap, "c", data={"colour": "blue"}))),
            step("delete", at_the_hub(delete(ConfigMap, "c"))),
        ],
        operator=replicator,
        beside=hub,
        skip=("restore", "rewind"),  # The hub would not go back with its member.
    ),
]
