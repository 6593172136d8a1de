"""Images made from the fetched programs, since the clusters can reach no registry."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.e2e.commands import E2EError, run
from tools.e2e.sandbox import SCRATCH
from tools.image import oci
from tools.image.libraries import copy_to, needed_by

REPOSITORY = "localhost"
BUSYBOX = f"{REPOSITORY}/busybox:1"
"""Debian's static busybox, with all its applets in /bin. By default it waits for SIGTERM."""
PAUSE = f"{REPOSITORY}/pause:1"

_PATH = "PATH=/usr/local/bin:/bin"


def find(program: str) -> Path:
    if found := shutil.which(program):
        return Path(found)
    raise E2EError(f"{program} is not on the PATH")


def add_libraries(root: Path, programs: Iterable[Path]) -> None:
    """Adds the shared libraries of `programs` that the image does not have yet."""
    for library in needed_by(programs):
        if not (root / library.relative_to("/")).exists():
            is_loader = library.name.startswith("ld-")
            copy_to(root, library, library if is_loader else f"/usr/lib/{library.name}")


def add_programs(root: Path, *names: str) -> None:
    for name in names:
        copy_to(root, find(name), f"/usr/local/bin/{name}")
    # Kubernetes' programs need the loader, which ldd names only for a program with libraries.
    add_libraries(root, map(find, [*names, "true"]))


def add_busybox(root: Path) -> None:
    copy_to(root, find("busybox"), "/bin/busybox")
    for applet in {*run("busybox", "--list").split()} - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def archive_of(name: str) -> Path:
    return SCRATCH / f"images-{os.getpid()}" / (re.sub(r"\W", "-", name) + ".tar")


@contextmanager
def building(name: str, config: Mapping[str, object], base: Path | None = None) -> Iterator[Path]:
    """Yields an empty root, and writes what the block puts there to `archive_of(name)`."""
    with TemporaryDirectory() as root:
        Path(root, "tmp").mkdir()
        yield Path(root)
        layers = [*(oci.layers_in(base) if base else ()), oci.layer_of(Path(root))]
        oci.write_archive(archive_of(name), name, layers, {"Env": [_PATH], **config})


@cache
def kcm() -> Path:
    archive = Path(__file__).parents[2] / "dist/kcm.tar"
    if not archive.exists():
        raise E2EError(f"there is no {archive}; run `make image`")
    return archive


@cache
def busybox(name: str) -> Path:
    with building(name, {"Cmd": ["sh", "-c", "trap exit TERM; sleep 9999999 & wait"]}) as root:
        add_busybox(root)
    return archive_of(name)


@cache
def kubernetes_version() -> str:
    return run("kubeadm", "version", "--output=short").strip()


@cache
def component(program: str) -> Path:
    """The image of a part of Kubernetes, under the name that kubeadm gives it."""
    name = f"{REPOSITORY}/{program}:{kubernetes_version()}"
    with building(name, {}) as root:
        add_programs(root, program, *(["nft"] if program == "kube-proxy" else []))
    return archive_of(name)
