"""The Go binary has none of these controllers."""

from functools import partial

from network_objects import service
from pyinformer.api.core.v1 import Node, Service
from tests.perturbation.scenarios.nodes import node
from tests.perturbation.scenarios.scenario import Scenario, create, delete, edit, step

CONFIG = """
machines:
  - {name: a, internalIPs: [10.0.0.11], zone: rack-1}
  - {name: halted, internalIPs: [10.0.0.12], shutDown: true}
loadBalancers: {pool: [192.0.2.16-192.0.2.16]}
"""
NEW = [{"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}]
DOWN = {"conditions": [{"type": "Ready", "status": "False"}]}


def flags(plane):
    (config := plane.directory / "cloud.yaml").write_text(CONFIG)
    return [
        *("--cloud-provider=static", f"--cloud-config={config}", "--cluster-cidr=10.244.0.0/16"),
        *("--node-monitor-period=300ms", "--route-reconciliation-period=1s"),
    ]


scenario = partial(Scenario, flags=flags, is_in_go=False)

SCENARIOS = [
    scenario("cloud-node", [step("join", create(node("a", taints=NEW)))]),
    scenario(
        "cloud-node-lifecycle",
        [
            step(
                "go_down",
                *(
                    create(node(n, DOWN, providerID=f"static://{n}"))
                    for n in ("a", "halted", "gone")
                ),
            )
        ],
    ),
    scenario(
        "route",
        [
            step("join", create(node("a", podCIDR="10.244.1.0/24", podCIDRs=["10.244.1.0/24"]))),
            step("leave", delete(Node, "a")),
        ],
    ),
    scenario(
        "service",
        [
            step("create", create(service(type="LoadBalancer"))),
            # The pool has one address, which the second Service gets once the first lets it go.
            step(
                "hand_over",
                create(service("next", type="LoadBalancer")),
                edit(Service, "web", spec={"type": "ClusterIP"}),
            ),
            step("delete", delete(Service, "next")),
        ],
        patience=30,
    ),
]
