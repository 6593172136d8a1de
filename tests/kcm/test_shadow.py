"""`kcm --shadow` beside the Go binary, under the role in deploy/."""

import asyncio
import json
import re
from pathlib import Path

import aiohttp

from autoscaling import autoscaler, resource
from batch_objects import cronjob, indexed, job
from claims import ephemeral, idle_pod, volume, volume_claim
from commands import kubectl
from kubeadm import kubeadms_command
from manager_under_test import audit_arguments
from network_objects import manual_endpoints, service, subset
from objects import config_map
from policy_objects import budget, quota
from ports import free_port
from pyinformer import Client
from pyinformer.api.core.v1 import (
    ConfigMap,
    Namespace,
    Node,
    ReplicationController,
    Secret,
    ServiceAccount,
)
from pyinformer.api.storage.v1 import VolumeAttachment
from pyinformer.testing import ControlPlane, SimulatedNodes, eventually
from sandbox import Sandbox
from sets import NODES, daemon_set, has_status, rolls_out, set_image, stateful_set
from workloads import controlled_by, deployment, with_metadata, workload

ROLE = Path(__file__).parents[2] / "deploy" / "shadow-rbac.yaml"
USER = "system:serviceaccount:kube-system:kcm-shadow"


def token_secret(name):
    metadata = {"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}}
    return Secret.from_dict({"metadata": metadata, "type": "kubernetes.io/service-account-token"})


async def furnish(ns):
    """A bit of everything, brought to rest by the Go binary."""
    await ns.client.create(Namespace(metadata={"name": ns.name}))
    await eventually(lambda: ns.list(ServiceAccount), 90)
    ns.behave(image="ends:1", exit_after=0)
    ns.behave(image="fails:1", exit_after=0, exit_code=1)
    ns.behave(image="hangs:1", ready_after=None)
    await ns.client.create(volume("used"))
    await ns.client.create(volume("spare", storageClassName="other"))
    managed = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    await ns.client.patch(Node, NODES[0], {"metadata": {"annotations": managed}})
    web, daemons, database, done, failed, running, token, scaler, *_ = await asyncio.gather(
        *map(
            ns.create,
            [
                deployment(2),
                daemon_set("agent"),
                stateful_set(1, "db", claims=["data"]),
                indexed(2, "done", image="ends:1", ttlSecondsAfterFinished=3600),
                job("failed", "fails:1", backoffLimit=0),
                job("running"),
                token_secret("token"),
                autoscaler("db", resource(50)),
                deployment(1, "stuck", "hangs:1"),
                workload(ReplicationController, 1, "old"),
                cronjob("0 0 29 2 *"),
                service(),
                service("headless", clusterIP="None", selector={"app": "db"}),
                service("manual", selector=None),
                manual_endpoints("manual", subset(["192.0.2.7"], http=80)),
                budget(maxUnavailable=1),
                job("suspended", suspend=True),
                deployment(1, "paused", paused=True),
                idle_pod("scratch", placed=False, volumes=ephemeral("cache")),
                with_metadata(deployment(1, "held"), finalizers=["example.com/hold"]),
                service("balanced", type="LoadBalancer", trafficDistribution="PreferClose"),
                service("alias", type="ExternalName", externalName="example.com"),
                budget("db", minAvailable="50%"),
                budget("nobody", minAvailable=1),
                volume_claim("unmatched", storageClassName="absent"),
                config_map("owner", ns.name),
            ],
        )
    )
    await has_status(ns, web, availableReplicas=2)
    await set_image(ns, web, "app:2")
    await has_status(ns, web, replicas=2, updatedReplicas=2, availableReplicas=2)
    await rolls_out(ns, daemons)
    await rolls_out(ns, database, 1)
    await ns.delete(deployment(1, "held"))
    owner = await ns.client.get(ConfigMap, "owner", namespace=ns.name)
    await ns.create(
        with_metadata(config_map("owned", ns.name), ownerReferences=controlled_by(owner))
    )
    limits = await ns.create(quota("limits", {"pods": "50", "count/deployments.apps": "9"}))

    async def is_at_rest():
        assert "Complete" in await ns.conditions(done)
        assert "Failed" in await ns.conditions(failed)
        assert (await ns.get(running)).status.ready
        assert (await ns.get(limits)).status.used
        assert (await ns.get(token)).data
        assert await ns.conditions(scaler)
        assert await ns.client.list(VolumeAttachment)
        return all(node.spec.pod_cidrs for node in await ns.client.list(Node))

    await eventually(is_at_rest, 60)
    return web, owner


class Report:
    def __init__(self, process):
        self._process = process

    def lines(self, pattern):
        """The messages that begin with `pattern`, less that beginning."""
        assert self._process.exit_code in (None, 0), self._process.log.read_text()
        *logged, _ = self._process.log.read_text().split("\n")
        found = (re.match(pattern, json.loads(line)["message"]) for line in logged)
        return [match.string[match.end() :] for match in found if match]

    async def comes_to(self, verdict):
        before = len(self.lines("summary: "))

        def check():
            summaries = self.lines("summary: outstanding writes: ")[before:]
            assert summaries, self.lines("")
            assert re.fullmatch(verdict, summaries[-1]), self.lines("outstanding: ")
            return True

        await eventually(check, 60)


async def test_a_shadow_reports_just_what_the_go_binary_leaves_undone(tmp_path):
    port = free_port()
    async with (
        ControlPlane(api_server_args=audit_arguments(tmp_path)) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client) as nodes,
        aiohttp.ClientSession() as http,
    ):
        kcm, *flags = await kubeadms_command(plane, tmp_path)
        flags += ["--kube-api-qps=200", "--horizontal-pod-autoscaler-sync-period=1s"]
        live = [plane.binary("kube-controller-manager"), *flags]
        live += ["--secure-port=0", "--leader-elect=false"]
        go = await plane.spawn("go", live)
        await kubectl(plane, "apply", f"--filename={ROLE}")
        ns = Sandbox(client, "shop", plane, nodes.behave)
        web, owner = await furnish(ns)

        identity = plane.kubeconfig_for(USER, ["system:serviceaccounts:kube-system"])
        flags.append(f"--kubeconfig={identity}")
        flags += [f"--secure-port={port}", "--authorization-always-allow-paths=/metrics"]
        shadow = await plane.spawn(
            "shadow", [kcm, *flags, "--logging-format=json", "--shadow", "--shadow-patience=1500ms"]
        )
        report = Report(shadow)

        async def gauge():
            async with http.get(f"https://127.0.0.1:{port}/metrics", ssl=False) as reply:
                return re.search(r"(?m)^kcm_shadow_outstanding_writes (.*)", await reply.text())[1]

        await report.comes_to("none")
        assert await gauge() == "0.0"
        # On a slow machine, the Go binary may have been late with something.
        late = len(report.lines("outstanding: "))

        await go.stop()
        await ns.scale(web, 3)
        await ns.delete(owner)
        await ns.delete(await ns.create(config_map("parent", ns.name)), propagation="Orphan")
        await ns.create(quota("fresh", {"secrets": "9"}))
        await ns.create(token_secret("second"))
        await report.comes_to(r"6 \(.*\)")
        assert await gauge() == "6.0"

        await plane.spawn("go-again", live)
        await report.comes_to("none")
        assert (await ns.get(web)).status.replicas == 3
        assert await shadow.stop(grace=30) == 0

        outstanding = report.lines("outstanding: ")
        expected = [
            r"disruption would update poddisruptionbudgets.policy/status shop/web \(status.*\)",
            r"deployment would update replicasets.apps shop/web-\w+ \(.*spec.replicas\)",
            r"garbagecollector would patch configmaps shop/parent \(metadata.finalizers\)",
            r"garbagecollector would delete configmaps shop/owned",
            r"resourcequota would update resourcequotas/status shop/fresh "
            r"\(status.hard.secrets, status.used.secrets\)",
            r"serviceaccount-token would update secrets shop/second \(.*data.token.*\)",
        ]
        for pattern in expected:
            assert sum(bool(re.fullmatch(pattern, line)) for line in outstanding[late:]) == 1
        resolved = report.lines(r"resolved after \d+ s: ")
        assert sorted(resolved) == sorted(line.partition(" (")[0] for line in outstanding)
        assert report.lines("final summary: outstanding writes: ")[0].startswith("none")
        logged = shadow.log.read_text()
    assert not re.search("eyJ|ZXlK", logged)  # How every token begins, plain and in base64.
    assert not re.search(r'"level": ?"error"|read-only|Traceback', logged, re.IGNORECASE)
    audited = map(json.loads, (tmp_path / "audit.log").read_text().splitlines())
    requests = [entry for entry in audited if "/kcm-" in entry["userAgent"]]
    assert {entry["user"]["username"] for entry in requests} == {USER}
    assert {entry["verb"] for entry in requests} == {"get", "list", "watch"}
    assert [e["requestURI"] for e in requests if e["responseStatus"]["code"] == 403] == []
