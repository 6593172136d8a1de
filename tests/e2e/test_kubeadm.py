"""What `kubeadm init` and `kubeadm join` needed of kcm, and the image that it ran in."""

import ipaddress
import json
import socket
from pathlib import Path

import pytest

from pyinformer.api.certificates.v1 import CertificateSigningRequest
from pyinformer.api.core.v1 import ConfigMap, Node, Pod
from pyinformer.testing import eventually
from tools.e2e.commands import E2EError
from tools.image import recipe

INSPECT = """
import json, os, ssl, sys, sysconfig, zoneinfo
import pyroute2, sqlite3
print(json.dumps({
    "version": sys.version_info[:2],
    "optimised": "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS"),
    "has CAs": ssl.create_default_context().cert_store_stats()["x509_ca"] > 50,
    "zone": zoneinfo.ZoneInfo("Asia/Tokyo").key,
    "programs": sorted(os.listdir("/usr/local/bin")),
    "other programs": [d for d in ("/bin", "/sbin", "/usr/bin", "/usr/sbin") if os.path.exists(d)],
}))
"""


def manager_pod(cluster):
    return f"kube-controller-manager-{cluster.control_plane.name}"


async def test_kcm_has_been_the_manager_from_the_start(cluster, client):
    async def status():
        pod = await client.get(Pod, manager_pod(cluster), namespace="kube-system")
        return next((each for each in pod.status.container_statuses if each.ready), None)

    container = await eventually(status, 120)
    assert (container.image, container.restart_count) == (recipe.NAME, 0)
    assert "/kube-controller-manager:" not in cluster.control_plane.run(
        "ctr", "--namespace=k8s.io", "images", "list", "--quiet"
    )


async def test_a_node_joined_with_a_bootstrap_token(cluster, client):
    (request,) = [
        each
        for each in await client.list(CertificateSigningRequest)
        if each.spec.username.startswith("system:bootstrap:")
    ]
    assert [(c.type, c.reason) for c in request.status.conditions] == [("Approved", "AutoApproved")]
    issued = cluster.nodes[1].path("/var/lib/kubelet/pki").glob("kubelet-client-2*.pem")
    assert request.status.certificate in next(issued).read_bytes()
    info = await client.get(ConfigMap, "cluster-info", namespace="kube-public")
    assert f"jws-kubeconfig-{request.spec.username.rpartition(':')[2]}" in info.data

    ranges = {ipaddress.ip_network(node.spec.pod_cidr) for node in await client.list(Node)}
    assert [each.subnet_of(ipaddress.ip_network(cluster.pod_range)) for each in ranges] == [
        True
    ] * 2


def test_the_image_has_an_optimised_python_and_no_shell(cluster):
    inside = "--namespace=kube-system", "exec", manager_pod(cluster), "--"
    assert json.loads(cluster.kubectl(*inside, "python", "-c", INSPECT)) == {
        "version": [3, 14],
        "optimised": True,
        "has CAs": True,
        "zone": "Asia/Tokyo",
        "programs": [
            *("kcm", "kube-controller-manager", "pyinformer"),
            *("python", "python3", "python3.14"),
        ],
        "other programs": [],
    }
    with pytest.raises(E2EError, match='"sh": executable file not found'):
        cluster.kubectl(*inside, "sh", "-c", "true")


def test_the_sandbox_has_no_route_out_and_cannot_write_to_the_machine(cluster):
    assert all(name.startswith(("lo", "lan", "v")) for _, name in socket.if_nameindex())
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    assert [route for route in routes if route[1] == "00000000"] == []
    for node in cluster.nodes:
        for path in "/", __file__, "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs", "/sys":
            options = node.run("findmnt", "--noheadings", "-o", "VFS-OPTIONS", "--target", path)
            assert options.splitlines()[-1].startswith("ro,"), path
