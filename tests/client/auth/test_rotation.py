"""Token files, certificate files and the pod's service account."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys

import pytest
from yarl import URL

from identities import certificate_for, kubectl_whoami, whoami, whoami_with
from pyinformer import Client
from pyinformer.client import ConfigError, Unauthorized
from pyinformer.client.auth import in_cluster
from pyinformer.testing.control_plane.pki import Authority
from relay import old_style_certificates, tls_front


@pytest.fixture
def pod_directory(plane, monkeypatch):
    directory = in_cluster.SERVICE_ACCOUNT_DIRECTORY
    directory.mkdir()
    shutil.copy(plane.ca_file, directory / "ca.crt")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(plane.server).port))
    return directory


@pytest.fixture(params=["kubeconfig", "pod"])
def token_file(request, kubeconfig, tmp_path, monkeypatch):
    """The file from which `Client.connect()` takes its token."""
    if request.param == "pod":
        return request.getfixturevalue("pod_directory") / "token"
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig({"tokenFile": "token"})))
    return tmp_path / "token"


def install(pair, directory):
    for source, name in zip(pair, ["tls.crt", "tls.key"], strict=True):
        shutil.copy(source, directory / name)
    return {"client-certificate": "tls.crt", "client-key": "tls.key"}


async def test_a_token_file_is_read_again_in_time(token_file, alice, bob, frequent_rereads):
    token_file.write_text(f"{alice}\n")
    async with Client.connect() as client:
        assert await whoami(client) == "alice"
        token_file.write_text(f"{bob}\r\n")
        assert await whoami(client) == "bob"


async def test_a_token_file_is_read_again_after_a_401(token_file, alice):
    token_file.write_text("expired")
    async with Client.connect() as client:
        with pytest.raises(Unauthorized):
            await whoami(client)
        token_file.write_text(alice)
        assert await whoami(client) == "alice"


@pytest.mark.parametrize("content", ["", "\n"])
async def test_an_emptied_token_file_is_not_used(token_file, alice, content, frequent_rereads):
    token_file.write_text(alice)
    async with Client.connect() as client:
        token_file.write_text(content)
        assert await whoami(client) == "alice"
    with pytest.raises(ConfigError, match="empty"):
        await whoami_with()


async def test_a_token_file_wins_over_a_token(plane, kubeconfig, tmp_path, alice, bob):
    (tmp_path / "token").write_text(alice)
    path = kubeconfig({"token": bob, "tokenFile": "token"})
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"


async def test_a_certificate_is_read_again_in_time(plane, kubeconfig, tmp_path, frequent_rereads):
    path = kubeconfig(install(certificate_for(plane, "old"), tmp_path))
    async with Client.connect(kubeconfig=path) as client:
        assert await whoami(client) == "old"
        install(certificate_for(plane, "new"), tmp_path)
        assert await whoami(client) == "new"
        shutil.copy(certificate_for(plane, "without-its-key")[0], tmp_path / "tls.crt")
        assert await whoami(client) == "new"


async def test_a_certificate_is_read_again_after_a_401(plane, kubeconfig, tmp_path):
    path = kubeconfig(install(Authority(tmp_path, "other").issue("old", "old"), tmp_path))
    async with Client.connect(kubeconfig=path) as client:
        with pytest.raises(Unauthorized):
            await whoami(client)
        install(certificate_for(plane, "new"), tmp_path)
        assert await whoami(client) == "new"


async def test_a_pod_uses_its_own_namespace(pod_directory, alice):
    (pod_directory / "token").write_text(alice)
    async with Client.connect() as client:
        assert client.namespace == "default"
    (pod_directory / "namespace").write_text("mine\n")
    async with Client.connect() as client:
        assert client.namespace == "mine"


async def test_a_pod_whose_user_has_no_home(pod_directory, alice, monkeypatch):
    (pod_directory / "token").write_text(alice)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert await whoami_with() == "alice"


async def test_a_pod_without_a_token(pod_directory):
    with pytest.raises(ConfigError, match=r"service account from .* does not exist"):
        await whoami_with()


async def test_an_ipv6_service_host(plane, pod_directory, alice, monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    (pod_directory / "token").write_text(alice)
    _, *pair = old_style_certificates(pod_directory, "::1")
    async with tls_front(plane, *pair, host="::1") as port:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
        async with Client.connect() as client:
            assert client.server == f"https://[::1]:{port}"
            assert await whoami(client) == "alice"


async def test_a_token_stands_in_for_a_missing_token_file(
    plane, kubeconfig, tmp_path, alice, bob, frequent_rereads
):
    path = kubeconfig({"token": alice, "tokenFile": "token"})
    async with Client.connect(kubeconfig=path) as client:
        assert await whoami(client) == await kubectl_whoami(plane, path) == "alice"
        (tmp_path / "token").write_text(bob, encoding="utf-8-sig")
        assert await whoami(client) == "bob"
        (tmp_path / "token").unlink()
        assert await whoami(client) == "bob"


def only_context(**context):
    return {"current-context": "a", "contexts": [{"name": "a", "context": context}]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [("", "mine"), ("kind: Config", "mine"), (json.dumps(only_context(namespace="set")), "set")],
)
async def test_a_pod_falls_back_from_a_kubeconfig_without_a_cluster(
    pod_directory, tmp_path, monkeypatch, alice, content, expected
):
    (pod_directory / "token").write_text(alice)
    (pod_directory / "namespace").write_text("mine")
    (path := tmp_path / "config").write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(path))
    for options in {}, {"kubeconfig": path}:
        async with Client.connect(**options) as client:
            assert (await whoami(client), client.namespace) == ("alice", expected)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"current-context": "a"}, "no context named 'a'"),
        (only_context() | {"clusters": [{"cluster": {"tls-server-name": "a"}}]}, "has no server"),
        (only_context() | {"users": [{"user": {"as": "dave"}}]}, "no cluster named"),
    ],
)
async def test_a_pod_does_not_fall_back_from_a_broken_kubeconfig(
    pod_directory, tmp_path, alice, document, message
):
    (pod_directory / "token").write_text(alice)
    (path := tmp_path / "config").write_text(json.dumps(document))
    with pytest.raises(ConfigError, match=message):
        await whoami_with(path)


CONNECT_AND_LIST_MODULES = """
import asyncio, pathlib, sys
from pyinformer import Client
from pyinformer.client.auth import in_cluster

async def main():
    async with Client.connect() as client:
        await client.request("GET", "/api")

in_cluster.SERVICE_ACCOUNT_DIRECTORY = pathlib.Path(sys.argv[1])
asyncio.run(main())
print(*sys.modules)
"""


async def test_connecting_does_not_import_kubernetes_asyncio(token_file, alice):
    token_file.write_text(alice)
    command = [sys.executable, "-c", CONNECT_AND_LIST_MODULES, in_cluster.SERVICE_ACCOUNT_DIRECTORY]
    modules = (await asyncio.to_thread(subprocess.check_output, command, text=True)).split()
    assert "httptools" in modules
    assert "kubernetes_asyncio" not in modules
