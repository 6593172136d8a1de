import json
import sys

import pytest

from identities import account_token, kubeconfig_document
from pyinformer.client.auth import credentials, in_cluster

_PLUGIN = """\
import json, os, pathlib, sys, time
here = pathlib.Path(__file__).parent
run = {"pid": os.getpid(), "args": sys.argv[1:], "setting": os.environ.get("SETTING")}
run["info"] = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
with open(here / "runs", "a") as runs:
    print(json.dumps(run), file=runs)
orders = json.loads((here / "orders").read_text())
sys.stderr.write(orders["stderr"])
time.sleep(orders["sleep"])
sys.stdout.write(orders["stdout"])
sys.exit(orders["code"])
"""


class Plugin:
    """An exec plug-in that does what it was last told, and notes its runs."""

    def __init__(self, directory):
        directory.mkdir()
        self._directory = directory
        self.path = directory / "login"
        self.path.write_text(f"#!{sys.executable} -IS\n{_PLUGIN}")
        self.path.chmod(0o700)
        (directory / "runs").touch()

    def user(self, **settings):
        version = "client.authentication.k8s.io/v1"
        usual = {"apiVersion": version, "command": str(self.path), "interactiveMode": "Never"}
        return {"exec": usual | settings}

    def does(self, stdout="", stderr="", code=0, sleep=0):
        orders = {"stdout": stdout, "stderr": stderr, "code": code, "sleep": sleep}
        (self._directory / "orders").write_text(json.dumps(orders))

    def gives(self, stderr="", **status):
        head = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        self.does(json.dumps({**head, "status": status}), stderr)

    @property
    def runs(self):
        lines = (self._directory / "runs").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    """No test may find the cluster or the proxy of whoever runs it."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr(in_cluster, "SERVICE_ACCOUNT_DIRECTORY", tmp_path / "serviceaccount")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name in "http_proxy", "https_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path / "plugin")


@pytest.fixture
def kubeconfig(plane, tmp_path):
    """Writes a kubeconfig for `plane` with this user, and these changes to its cluster."""

    def write(user, cluster=None, **context):
        path = tmp_path / "kubeconfig"
        path.write_text(json.dumps(kubeconfig_document(plane, user, cluster, **context)))
        return path

    return write


@pytest.fixture
async def alice(client, namespace):
    return await account_token(client, namespace, "alice")


@pytest.fixture
async def bob(client, namespace):
    return await account_token(client, namespace, "bob")


@pytest.fixture
def frequent_rereads(monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
