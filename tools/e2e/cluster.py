"""A cluster that kubeadm sets up, with the sandbox as its router and its DNS server."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Self

import yaml

from tools.e2e import images, programs
from tools.e2e.commands import E2EError, run, wait_for
from tools.e2e.node import Node
from tools.e2e.sandbox import SCRATCH
from tools.image import recipe

# conda-forge's etcd does not take kubeadm's flags, so it runs as an external one. The kubelet is
# told to leave cgroups, OOM scores and the disk alone, which are the machine's.
_KUBEADM = """
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: {address}}}
nodeRegistration: {{taints: []}}
skipPhases: [preflight, addon/coredns]
patches: {{directory: /etc/kubernetes/patches}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {version}
imageRepository: {repository}
networking: {{podSubnet: {pod_range}, serviceSubnet: {service_range}}}
etcd: {{external: {{endpoints: ["http://127.0.0.1:2379"]}}}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
oomScoreAdj: 0
featureGates: {{KubeletInUserNamespace: true}}
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {{memory.available: 1Mi}}
clusterDNS: [{router}]
resolvConf: /dev/null
fileCheckFrequency: 2s
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
oomScoreAdj: 0
conntrack: {{maxPerCore: 0}}
"""
_COREFILE = """
cluster.local {{
    bind {router}
    kubernetes cluster.local {{
        kubeconfig {kubeconfig} kubernetes-admin@kubernetes
    }}
}}
"""


def _claim_number() -> int:
    """A number for names and addresses, which no other process in the sandbox has."""
    for number in range(1, 100):
        with suppress(FileExistsError):
            (SCRATCH / f"cluster-{number}").touch(exist_ok=False)
            return number
    raise E2EError("there are no addresses left for another cluster")


class Cluster:
    """Entering runs `kubeadm init`, with kcm or else the Go binary. Leaving ends every process.

    The tests reach its nodes, pods and Services by their addresses.
    """

    def __init__(self, *, kcm: bool) -> None:
        if not SCRATCH.is_mount():
            raise E2EError("a real cluster runs only in the sandbox of `make e2e`")
        self._kcm = kcm
        self._number = number = _claim_number()
        self._bridge = f"lan{number}"
        self._router = f"198.18.{number}.254"
        self._dns: subprocess.Popen[bytes] | None = None
        self.pod_range = f"10.{number}.0.0/16"
        self.service_range = f"10.{100 + number}.0.0/16"
        self.nodes: list[Node] = []

    @property
    def control_plane(self) -> Node:
        return self.nodes[0]

    @property
    def kubeconfig(self) -> Path:
        """An administrator's."""
        return self.control_plane.path("/etc/kubernetes/admin.conf")

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Returns the output of a command that must succeed."""
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", *arguments, stdin=stdin)

    def load(self, archive: Path) -> None:
        for node in self.nodes:
            node.load(archive)

    def __enter__(self) -> Self:
        try:
            self._init()
        except BaseException as error:
            error.add_note(self.logs())
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._dns:
            self._dns.kill()
            self._dns.wait()
        for node in self.nodes:
            node.shut_down()

    def join(self) -> Node:
        """Adds a node by `kubeadm join`, with a new bootstrap token."""
        node = self._boot("worker")
        command = self.control_plane.run("kubeadm", "token", "create", "--print-join-command")
        self._kubeadm(node, *command.split()[1:], "--skip-phases=preflight")
        return node

    def logs(self, lines: int = 25) -> str:
        """The end of each log that may explain a failure."""
        patterns = "*.log", "pods/*controller-manager*/*/*.log", "pods/*/manager/*.log"
        return "\n".join(
            "\n".join([f"--- {file}", *file.read_text(errors="replace").splitlines()[-lines:]])
            for node in self.nodes
            for pattern in patterns
            for file in sorted(node.path("/var/log").glob(pattern))
        )

    def _boot(self, role: str) -> Node:
        node = Node(f"{role}-{self._number}", f"198.18.{self._number}.{len(self.nodes) + 1}")
        self.nodes.append(node)
        node.boot(self._bridge, self._router)
        for name in images.PAUSE, images.BUSYBOX:
            node.load(images.busybox(name))
        node.load(images.component("kube-proxy"))
        return node

    def _init(self) -> None:
        run("ip", "link", "add", self._bridge, "up", "type", "bridge")
        run("ip", "address", "add", f"{self._router}/24", "dev", self._bridge)
        node = self._boot("control-plane")
        run("ip", "route", "add", self.service_range, "via", node.address)
        node.spawn("etcd", "--data-dir", node.path("etcd"))
        for program in "kube-apiserver", "kube-scheduler":
            node.load(images.component(program))
        node.load(images.kcm() if self._kcm else images.component("kube-controller-manager"))

        patches = node.path("/etc/kubernetes/patches")
        patches.mkdir()
        if self._kcm:
            container = {"name": "kube-controller-manager", "image": recipe.NAME}
            patch = yaml.safe_dump({"spec": {"containers": [container]}})
            (patches / "kube-controller-manager.yaml").write_text(patch)
        config = node.path("kubeadm.yaml")
        config.write_text(
            _KUBEADM.format(
                address=node.address,
                router=self._router,
                version=images.kubernetes_version(),
                repository=images.REPOSITORY,
                pod_range=self.pod_range,
                service_range=self.service_range,
            )
        )
        self._kubeadm(node, "init", f"--config={config}")
        self._start_dns()

    def _kubeadm(self, node: Node, *arguments: str) -> None:
        """Runs `kubeadm init` or `kubeadm join`, and waits until the node can run pods."""
        kubeadm = node.spawn("kubeadm", *arguments)
        files = [node.path(f"/var/lib/kubelet/{n}") for n in ("config.yaml", "kubeadm-flags.env")]

        def is_configured() -> bool:
            return all(file.exists() and file.stat().st_size for file in files)

        wait_for("the kubelet's files", lambda: is_configured() or kubeadm.poll() is not None)
        if is_configured():
            node.start_kubelet()
        if kubeadm.wait():
            raise E2EError(f"kubeadm {arguments[0]} failed:\n{node.log('kubeadm').read_text()}")

        def pod_range() -> str:
            return self.kubectl("get", "node", node.name, "-o=jsonpath={.spec.podCIDR}")

        def is_untainted() -> bool:
            found = json.loads(self.kubectl("get", "node", node.name, "-o=json"))
            return not found["spec"].get("taints")

        node.connect_pods(wait_for(f"the pod range of {node.name}", pod_range))
        wait_for(f"{node.name} to be ready", is_untainted)
        self.kubectl("-n=kube-system", "rollout", "status", "daemonset/kube-proxy")

    def _start_dns(self) -> None:
        """conda-forge's CoreDNS is too old for kubeadm's Corefile, so it is not the add-on."""
        corefile = self.control_plane.path("Corefile")
        corefile.write_text(_COREFILE.format(router=self._router, kubeconfig=self.kubeconfig))
        with self.control_plane.log("coredns").open("w") as log:
            command = programs.install().services / "coredns", "-conf", corefile
            self._dns = subprocess.Popen(command, stdout=log, stderr=log)
