"""kcm as a process."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from commands import EXAMPLES
from kcm.service_accounts import client_for
from processes import mentioning
from pyinformer import Client
from pyinformer.api.authentication.v1 import SelfSubjectReview
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.api.core.v1 import ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from waiting import eventually

KCM = [sys.executable, "-m", "kcm"]


def failure_of(*arguments):
    done = subprocess.run([*KCM, *arguments], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


def test_a_missing_kubeconfig_is_one_line(tmp_path):
    assert "cannot read the kubeconfig" in failure_of("--kubeconfig", tmp_path / "absent")


def test_an_unreachable_server_is_one_line(plane, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{reserved.getsockname()[1]}"
        (tmp_path / "config").write_text(plane.kubeconfig.read_text().replace(plane.server, server))
        failure = failure_of("--kubeconfig", tmp_path / "config", "--leader-elect=false")
    assert f"cannot reach {server}" in failure


async def test_it_runs_the_chosen_controllers_until_sigterm(plane, client, namespace):
    flags = ["--kubeconfig", plane.kubeconfig, "--controllers", "serviceaccount"]
    kcm = await plane.spawn("kcm", [*KCM, *flags, "--kube-api-qps=500", "--leader-elect=false"])
    try:
        await eventually(lambda: client.list(ServiceAccount, namespace=namespace), 60)
    finally:
        assert await kcm.stop(grace=30) == 0
    assert re.findall(r'"started.*logger="pyinformer.controller\.(\S+)"', kcm.log.read_text()) == [
        "service-account-controller"
    ]


async def test_unasked_it_stands_by_while_another_manager_holds_the_lease(
    plane, proxy, client, namespace
):
    metadata = ObjectMeta(name="kube-controller-manager", namespace="kube-system")
    held = LeaseSpec(holder_identity="another", lease_duration_seconds=600)
    await client.apply(Lease(metadata=metadata, spec=held), field_manager="test", force=True)

    def has_asked_twice():
        return sum(each.path.endswith(f"/leases/{metadata.name}") for each in proxy.requests) > 1

    flags = f"--kubeconfig={proxy.kubeconfig}", "--controllers=serviceaccount"
    kcm = await plane.spawn("standby", [*KCM, *flags, "--kube-api-qps=500"])
    try:
        await eventually(has_asked_twice, 60)
        assert {each.method for each in proxy.requests} == {"GET"}
        free = {"spec": {"holderIdentity": ""}}
        await client.patch(Lease, metadata.name, free, namespace="kube-system")
        await eventually(lambda: client.list(ServiceAccount, namespace=namespace), 60)
        assert (
            await client.get(Lease, metadata.name, namespace="kube-system")
        ).spec.holder_identity
    finally:
        await kcm.stop(grace=30)
        await client.delete(Lease, metadata.name, namespace="kube-system")


async def test_an_account_and_its_token_are_made_again_when_lost(plane, client, namespace):
    kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
    async with Client.connect(kubeconfig=kubeconfig) as root:
        own = client_for(root, namespace, "test")

        async def identity():
            return (await own.create(SelfSubjectReview())).status.user_info

        first = await identity()
        assert first.username == f"system:serviceaccount:kube-system:{namespace}"
        await client.delete(ServiceAccount, namespace, namespace="kube-system")

        async def is_renewed():
            return (await identity()).uid != first.uid

        await eventually(is_renewed, 60)  # The server trusts a token it has seen for ten seconds.


async def test_dev_serves_kubectl_and_cleans_up_on_ctrl_c(plane, tmp_path):
    output = tmp_path / "output"
    with (
        output.open("w") as sink,
        subprocess.Popen([*KCM, "dev", "--nodes=2"], stdout=sink, stderr=sink) as dev,
    ):
        try:
            await eventually(lambda: "Ctrl-C" in output.read_text(), 150)
            steps = re.findall(r"^  (export .*|kubectl create .*)$", output.read_text(), re.M)
            script = "\n".join(
                ["set -e", *steps, "kubectl rollout status deploy/web --timeout=90s"]
            )
            script += '\necho "$KUBECONFIG"'
            result = await asyncio.to_thread(
                subprocess.check_output, ["sh", "-c", script], text=True
            )
        finally:
            dev.send_signal(signal.SIGINT)
    assert "successfully rolled out" in result
    assert dev.returncode == 0
    assert not re.search("Traceback|deprecated", output.read_text())
    directory = Path(result.splitlines()[-1]).parent
    assert not mentioning(directory)
    assert not directory.exists()


def test_the_demo_tells_its_steps():
    demo = [sys.executable, EXAMPLES / "rollout_demo.py"]
    output = subprocess.check_output(demo, text=True, timeout=400)
    assert re.findall(r"✓ kcm (\w+)", output) == [
        "created",
        "rolled",
        "replaced",
        "took",
        "moved",
        "let",
    ]


def test_a_server_that_never_answers_gets_ten_seconds_too(plane, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"https://127.0.0.1:{silent.getsockname()[1]}"
        (tmp_path / "config").write_text(plane.kubeconfig.read_text().replace(plane.server, server))
        failure = failure_of("--kubeconfig", tmp_path / "config", "--leader-elect=false")
    assert f"cannot reach {server}: no answer in 10 s" in failure


INTERRUPTED_IMPORT = """
import runpy, signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "pyinformer":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
runpy.run_module("kcm", run_name="__main__")
"""


def test_ctrl_c_during_the_imports_prints_nothing():
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, "--version"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (130, "")
