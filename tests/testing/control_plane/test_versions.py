"""Choosing the Kubernetes release."""

import pytest
import rattler

from pyinformer.testing import ControlPlane, ControlPlaneError
from pyinformer.testing.control_plane.binaries import find_binaries, find_etcd

VARIABLE = "PYINFORMER_KUBERNETES_VERSION"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "pyinformer"


@pytest.mark.parametrize(
    ("argument", "variable", "chosen"),
    [(None, "", "1.34"), (None, "1.32", "1.32"), ("v1.34.0", "1.32", "1.34.0")],
)
def test_the_argument_comes_before_the_variable(cache, monkeypatch, argument, variable, chosen):
    monkeypatch.setenv(VARIABLE, variable)
    (prefix := cache / f"kubernetes-{chosen}").mkdir(parents=True)
    (prefix / ".complete").touch()
    assert find_binaries(pytest.fail, argument) == prefix / "bin"


@pytest.mark.parametrize("version", ["", "1", "latest", "1.34.*", "1.34/../x", "1.34\n", 1.30])
async def test_a_bad_version_is_refused(cache, version):
    with pytest.raises(ControlPlaneError, match=r"^version is .*, but must name a Kubernetes"):
        await ControlPlane(version=version).__aenter__()
    assert not cache.exists()


async def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv(VARIABLE, "newest")
    with pytest.raises(ControlPlaneError, match=f"^{VARIABLE} is 'newest'"):
        await ControlPlane().__aenter__()


async def test_a_release_that_the_channel_lacks_is_named(monkeypatch, tmp_path):
    channel, solve = tmp_path / "channel", rattler.solve
    (channel / "noarch").mkdir(parents=True)
    (channel / "noarch" / "repodata.json").write_text('{"packages": {}}')
    monkeypatch.setattr(rattler, "solve", lambda _, *a, **k: solve([channel.as_uri()], *a, **k))
    with pytest.raises(
        ControlPlaneError, match=r"(?s)cannot fetch Kubernetes 1.99 .*No candidates"
    ):
        await ControlPlane(version="1.99").__aenter__()


def test_binaries_of_your_own_must_be_of_the_chosen_release(monkeypatch, tmp_path):
    (tmp_path / "etcd").touch()
    (server := tmp_path / "kube-apiserver").write_text("#!/bin/sh\necho Kubernetes v1.33.10\n")
    server.chmod(0o700)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    for version in None, "1.33", "1.33.10":
        assert find_binaries(pytest.fail, version) == tmp_path
    for version in "1.34", "1.3", "1.33.1":
        with pytest.raises(ControlPlaneError, match=rf"{version} was asked for.*v1\.33\.10"):
            find_binaries(pytest.fail, version)


def test_etcd_may_come_from_another_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("PYINFORMER_ETCD", "")
    assert find_etcd(tmp_path / "release") == tmp_path / "release"
    monkeypatch.setenv("PYINFORMER_ETCD", str(tmp_path))
    with pytest.raises(ControlPlaneError, match=r"PYINFORMER_ETCD is .* no directory with an etcd"):
        find_etcd(tmp_path / "release")
    (tmp_path / "etcd").touch()
    assert find_etcd(tmp_path / "release") == tmp_path
