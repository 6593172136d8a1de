"""The command in the manifest that kubeadm writes, with kcm under the Go binary's name."""

import shutil
import sys
from pathlib import Path

import yaml

from commands import finish

KCM = Path(sys.executable).with_name("kcm")
KUBEADM = """
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: first, criSocket: "unix:///absent"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
networking: {podSubnet: 10.244.0.0/16}
"""


async def kubeadms_command(plane, directory):
    """With its files in `directory`."""
    (directory / "kubeadm.yaml").write_text(KUBEADM)
    done = await finish(
        *("env", f"KUBEADM_INIT_DRYRUN_DIR={directory}", plane.binary("kubeadm")),
        *("init", "phase", "control-plane", "controller-manager", "--dry-run"),
        f"--config={directory / 'kubeadm.yaml'}",
    )
    assert done.code == 0, done.err
    (directory / "pki").mkdir()
    for name in "ca.crt", "ca.key", "front-proxy-ca.crt":
        shutil.copy(plane.directory / name, directory / "pki")
    shutil.copy(plane.directory / "service-account.key", directory / "pki" / "sa.key")
    kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
    shutil.copy(kubeconfig, directory / "controller-manager.conf")
    pod = yaml.safe_load((directory / "kube-controller-manager.yaml").read_text())
    program, *arguments = pod["spec"]["containers"][0]["command"]
    (directory / program).symlink_to(KCM)
    return [directory / program, *(a.replace("/etc/kubernetes", str(directory)) for a in arguments)]
