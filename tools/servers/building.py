"""Building the servers with Go, once, from the modules that tools/go pins."""

import hashlib
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from pyinformer.testing import ControlPlaneError
from pyinformer.testing.control_plane.binaries import ETCD_VARIABLE, cached

CUSTOM_KINDS_VARIABLE = "PYINFORMER_CUSTOM_KINDS_SERVER"
_GO = Path(__file__).parents[1] / "go"
_PROGRAMS = {
    "etcd": {
        "etcd": "go.etcd.io/etcd/server/v3",
        "etcdctl": "go.etcd.io/etcd/etcdctl/v3",
        "etcdutl": "go.etcd.io/etcd/etcdutl/v3",
    },
    "kubernetes": {"apiextensions-apiserver": "k8s.io/apiextensions-apiserver", "front": "./front"},
}


def _built(module: str, say: Callable[[str], object]) -> Path:
    """The directory of the module's programs. Its name changes with their sources."""
    source, programs = _GO / module, _PROGRAMS[module]
    own = (file for package in programs.values() for file in sorted(source.glob(f"{package}/*.go")))
    inputs = b"".join(file.read_bytes() for file in (source / "go.mod", source / "go.sum", *own))

    def build(prefix: Path) -> None:
        say(f"building {', '.join(programs)} with Go (a few minutes, once)")
        for name, package in programs.items():
            command: list[str | Path] = ["go", "build", "-o", prefix / "bin" / name, package]
            try:
                subprocess.run(command, cwd=source, check=True)
            except FileNotFoundError:
                raise ControlPlaneError(f"building {name} needs Go, which is not on PATH") from None
            except subprocess.CalledProcessError:
                raise ControlPlaneError(f"Go could not build {name}") from None

    return cached(f"go-{module}-{hashlib.sha256(inputs).hexdigest()[:12]}", build)


def variables(say: Callable[[str], object], *, custom_kinds: bool = False) -> Mapping[str, str]:
    """The environment in which control planes use the current etcd, and the server for CRDs."""
    chosen = {ETCD_VARIABLE: str(_built("etcd", say))}
    if custom_kinds:
        chosen[CUSTOM_KINDS_VARIABLE] = str(_built("kubernetes", say))
    return chosen
