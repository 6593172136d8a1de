"""One machine of a cluster: namespaces within the sandbox's, with containerd and a kubelet."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tools.e2e import images
from tools.e2e.commands import run, wait_for
from tools.e2e.sandbox import SCRATCH, UNSHARE, kernel_mounts

_OWN_DIRECTORIES = (
    *("/etc/kubernetes", "/etc/cni", "/run", "/var/log"),
    *("/var/lib/cni", "/var/lib/containerd", "/var/lib/kubelet", "/var/lib/volumes"),
)
# Containers get no resource limits, which would need cgroup controllers of the machine's.
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "{plugins}"
"""


class Node:
    def __init__(self, name: str, address: str) -> None:
        self.name = name
        self.address = address
        self._directory = SCRATCH / "nodes" / name
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._enter: tuple[str, ...] = ()

    def path(self, path: str) -> Path:
        """Where the tests find a file of the node's own, such as one in /etc/kubernetes."""
        return self._directory / path.lstrip("/")

    def log(self, program: str) -> Path:
        """The output of a program that `spawn` started."""
        return self.path(f"/var/log/{program}.log")

    def run(self, *command: str | Path) -> str:
        assert self._enter, "the node has not booted"
        return run(*self._enter, *command)

    def spawn(self, program: str, *arguments: str | Path) -> subprocess.Popen[bytes]:
        assert self._enter, "the node has not booted"
        return self._start(program, *self._enter, program, *arguments)

    def is_running(self, program: str) -> bool:
        return program in self._processes and self._processes[program].poll() is None

    def kill(self, program: str) -> None:
        """Sends SIGKILL to a program that `spawn` started."""
        process = self._processes.pop(program)
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def boot(self, bridge: str, router: str) -> None:
        """Makes the namespaces, attaches them to `bridge`, and starts containerd."""
        for directory in _OWN_DIRECTORIES:
            self.path(directory).mkdir(parents=True)
            Path(directory).mkdir(parents=True, exist_ok=True)
        # The first process of a PID namespace must reap orphans, which a shell's `wait` does.
        first = self._start("init", *UNSHARE, "sh", "-c", "while :; do sleep 9999 & wait; done")
        children = "/proc/{0}/task/{0}/children".format
        pid = wait_for("a node's init", lambda: Path(children(first.pid)).read_text().strip())
        wait_for("a node's namespaces", lambda: Path(children(pid)).read_text())
        self._enter = "nsenter", "--target", pid, "--all"

        run("ip", "link", "add", f"v{pid}", "type", "veth", "peer", "eth0", "netns", pid)
        run("ip", "link", "set", f"v{pid}", "master", bridge, "up")
        steps = [
            *kernel_mounts(),
            *(["mount", "--bind", str(self.path(each)), each] for each in _OWN_DIRECTORIES),
            ["mount", "--make-rshared", "/"],
            ["busybox", "hostname", self.name],
            ["busybox", "sysctl", "-w", "net.ipv4.ip_forward=1"],
            ["ip", "link", "set", "lo", "up"],
            ["ip", "address", "add", f"{self.address}/24", "dev", "eth0"],
            ["ip", "link", "set", "eth0", "up"],
            ["ip", "route", "add", "default", "via", router],
        ]
        self.run("sh", "-ec", "\n".join(map(shlex.join, steps)))

        plugins = images.find("containerd").parents[1] / "lib/cni"
        config = self._directory / "containerd.toml"
        config.write_text(_CONTAINERD.format(pause=images.PAUSE, plugins=plugins))
        self.spawn("containerd", "--config", config)
        wait_for(f"containerd on {self.name}", lambda: self.run("ctr", "version"))

    def load(self, archive: Path) -> None:
        """Imports an image, as docs/kcm/switching.md tells users to."""
        self.run("ctr", "--namespace", "k8s.io", "images", "import", archive)

    def start_kubelet(self) -> None:
        """Does what kubeadm's systemd unit does, once kubeadm has written the kubelet's files."""
        flags = self.path("/var/lib/kubelet/kubeadm-flags.env").read_text().partition("=")[2]
        self.spawn(
            "kubelet",
            f"--node-ip={self.address}",
            "--config=/var/lib/kubelet/config.yaml",
            "--kubeconfig=/etc/kubernetes/kubelet.conf",
            "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
            *flags.strip().strip('"').split(),
        )

    def connect_pods(self, pod_range: str) -> None:
        """Does what a network add-on does, with the range that the controller manager allocated."""
        ipam = {"type": "host-local", "subnet": pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [{"type": "ptp", "ipam": ipam}],
        }
        self.path("/etc/cni/net.d").mkdir(exist_ok=True)
        self.path("/etc/cni/net.d/10-pods.conflist").write_text(json.dumps(network))
        run("ip", "route", "add", pod_range, "via", self.address)

    def shut_down(self) -> None:
        """Ends every process of the node, containers included."""
        if "init" in self._processes:
            self.kill("init")
        while self._processes:
            self._processes.popitem()[1].wait()

    def _start(self, name: str, *command: str | Path) -> subprocess.Popen[bytes]:
        with self.log(name).open("a") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self._processes[name] = process
        return process
