"""Finding, or fetching, the control plane's programs."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from pyinformer.testing.control_plane.errors import ControlPlaneError, needs_extra

_PACKAGES = ["kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd"]
_REQUIRED = ("etcd", "kube-apiserver")


def _cache(name: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "pyinformer", name)


async def _install(prefix: Path, packages: list[str], failure: str) -> None:
    with needs_extra():
        import rattler

    shutil.rmtree(prefix, ignore_errors=True)  # An interrupted run may have left this.
    try:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors have no common base.
        raise ControlPlaneError(failure.format(error=error)) from None


def fetch(name: str, packages: list[str], failure: str, announce: Callable[[], object]) -> Path:
    """Downloads conda-forge packages once, caches them as `name`, and returns their `bin`.

    `failure` is the message for a failed download, with `{error}` in it.
    """
    prefix = _cache(name)
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                announce()
                asyncio.run(_install(prefix, packages, failure))
                complete.touch()
    return prefix / "bin"


def find_binaries(progress: Callable[[str], object]) -> Path:
    """Returns the directory of etcd and Kubernetes' programs. This may block to download them."""
    if given := os.environ.get("KUBEBUILDER_ASSETS"):
        for name in _REQUIRED:
            if not Path(given, name).is_file():
                raise ControlPlaneError(f"KUBEBUILDER_ASSETS is {given}, which has no {name}")
        return Path(given).absolute()
    return fetch(
        "kubernetes-1.34",
        _PACKAGES,
        "cannot fetch Kubernetes from conda-forge: {error}\n"
        "To use binaries of your own, set KUBEBUILDER_ASSETS to their directory.",
        lambda: progress("fetching Kubernetes 1.34 and etcd from conda-forge (150 MB, once)"),
    )
