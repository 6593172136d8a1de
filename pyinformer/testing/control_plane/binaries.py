"""Finding, or fetching, the control plane's programs."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from pyinformer.testing.control_plane.errors import ControlPlaneError, needs_extra

_DEFAULT_VERSION = "1.34"
_VERSION_VARIABLE = "PYINFORMER_KUBERNETES_VERSION"
ETCD_VARIABLE = "PYINFORMER_ETCD"
_VERSION = re.compile(r"v?1(\.(0|[1-9][0-9]{0,2})){1,2}")
_REQUIRED = ("etcd", "kube-apiserver")


def _cache(name: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "pyinformer", name)


async def _install(prefix: Path, packages: list[str], failure: str) -> None:
    with needs_extra():
        import rattler

    try:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors have no common base.
        raise ControlPlaneError(failure.format(error=str(error).strip())) from None


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Has `make` fill the cache's directory `name` once, and returns the `bin` in it."""
    prefix = _cache(name)
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # An interrupted run may have left this.
                make(prefix)
                complete.touch()
    return prefix / "bin"


def fetch(name: str, packages: list[str], failure: str, announce: Callable[[], object]) -> Path:
    """Downloads conda-forge packages once, caches them as `name`, and returns their `bin`.

    `failure` is the message for a failed download, with `{error}` in it.
    """

    def download(prefix: Path) -> None:
        announce()
        asyncio.run(_install(prefix, packages, failure))

    return cached(name, download)


def _chosen_version(version: str | None) -> str | None:
    """Returns `version`, or else the one in the environment, without a leading `v`."""
    source = "version"
    if version is None:
        source, version = _VERSION_VARIABLE, os.environ.get(_VERSION_VARIABLE) or None
        if version is None:
            return None
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise ControlPlaneError(
            f"{source} is {version!r}, but must name a Kubernetes release, as '1.33' or '1.34.0' do"
        )
    return version.removeprefix("v")


def _check_assets(given: str, version: str | None) -> None:
    for name in _REQUIRED:
        if not Path(given, name).is_file():
            raise ControlPlaneError(f"KUBEBUILDER_ASSETS is {given}, which has no {name}")
    if version is None:
        return
    server = Path(given, "kube-apiserver").absolute()
    try:
        found = subprocess.run([server, "--version"], capture_output=True, text=True).stdout.strip()
    except OSError as error:
        raise ControlPlaneError(f"cannot run {server}: {error.strerror}") from None
    if not re.search(rf"\bv{re.escape(version)}\b", found):
        raise ControlPlaneError(
            f"Kubernetes {version} was asked for, but KUBEBUILDER_ASSETS is {given}, "
            f"whose kube-apiserver reports {found!r}"
        )


def find_binaries(progress: Callable[[str], object], version: str | None = None) -> Path:
    """Returns the directory of etcd and Kubernetes' programs. This may block to download them."""
    version = _chosen_version(version)
    if given := os.environ.get("KUBEBUILDER_ASSETS"):
        _check_assets(given, version)
        return Path(given).absolute()
    release = version or _DEFAULT_VERSION
    return fetch(
        f"kubernetes-{release}",
        [f"kubernetes-server {release}.*", f"kubernetes-client {release}.*", "etcd"],
        f"cannot fetch Kubernetes {release} from conda-forge: {{error}}\n"
        "To use binaries of your own, set KUBEBUILDER_ASSETS to their directory.",
        lambda: progress(f"fetching Kubernetes {release} and etcd from conda-forge (150 MB, once)"),
    )


def find_etcd(binaries: Path) -> Path:
    """Returns the directory of etcd and its tools: the one in the environment, or `binaries`."""
    if not (given := os.environ.get(ETCD_VARIABLE)):
        return binaries
    if not Path(given, "etcd").is_file():
        raise ControlPlaneError(f"{ETCD_VARIABLE} is {given}, which is no directory with an etcd")
    return Path(given).absolute()
