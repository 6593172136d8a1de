"""The config file, and the routing table."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kcm import command_line
from kcm_controllers.cloud import CloudError, static
from pyinformer.api.core.v1 import Node

CONFIG = """\
# The rack by the window
machines:
  - name: a
    internalIPs: [10.0.0.2, "fd00::2"]  # eth0
    labels: {size: 010}
loadBalancers:
  pool: [192.0.2.0/28]
"""


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "c").write_bytes(data if isinstance(data, bytes) else data.encode())
        return static.provider(tmp_path / "c", "kubernetes")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_reads_the_same_however_it_was_saved(load, encoding):
    provider = load(CONFIG.replace("\n", "\r\n").encode(encoding))
    machine = await provider.machines.find(Node.from_dict({"metadata": {"name": "a"}}))
    assert [each.address for each in machine.addresses] == ["10.0.0.2", "fd00::2"]
    assert (machine.labels, provider.routes) == ({"size": "010"}, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no machines"),
        ("machine: []", "unknown field `machine`"),
        ("machines: [", "line 1"),
        (b"machines: \xff", "invalid start byte"),
        (CONFIG + "machines: []", "the key machines is given twice"),
        ("machines: [{name: a}, {name: a}]", "the machine a is given twice"),
        ("machines: [{name: A}]", r"machines\[0\].name"),
        ("machines: [{name: a, zone: 'x y'}]", "not a valid value"),
        (CONFIG.replace("10.0.0.2", "10.0.0.256"), r"10\.0\.0\.256.*internalIPs\[0\]"),
        (CONFIG.replace("10.0.0.2", "192.0.2.3"), r"the pool holds 192\.0\.2\.3"),
        (CONFIG.replace(".0/28", ".1/28"), "has host bits set"),
        (CONFIG.replace(".0/28", ".9-192.0.2.1"), "to a later one"),
        (CONFIG + "routes: {protocol: 2}", "routes.protocol"),
        ("a: &a [b]\nc: *a", "aliases are not supported"),
        pytest.param("[" * 100_000, "nested more than 10 deep", id="deep"),
        pytest.param("#" * 2**20 + "\n", "larger than 1 MiB", id="large"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(CloudError, match=message):
        load(text)


def test_what_is_missing_is_named(tmp_path, capsys):
    with pytest.raises(CloudError, match="needs --cloud-config"):
        static.provider(None, "kubernetes")
    with pytest.raises(CloudError, match="absent: No such file"):
        static.provider(tmp_path / "absent", "kubernetes")
    with pytest.raises(SystemExit):
        command_line.parse(["--cloud-provider=aws"])
    assert "no provider 'aws' is installed; there is static" in capsys.readouterr().err


def test_routes_without_their_extra_name_it(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyroute2", None)
    with pytest.raises(CloudError, match=r"pip install 'pyinformer\[routes\]'"):
        load(CONFIG + "routes: {}\n")


def test_routes_in_a_network_namespace(tmp_path):
    unshare = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs the privilege to create a network namespace")
    scenario = Path(__file__).with_name("routes_scenario.py")
    command = [*unshare, sys.executable, scenario, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
