"""What kcm's image holds: CPython, the project with its dependencies, and the C library."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import rattler

from pyinformer.testing.control_plane.binaries import fetch
from tools.image.libraries import copy_to, needed_by
from tools.image.python import PACKAGES

NAME = "localhost/kcm:latest"
CONFIG = {"Env": ["PATH=/usr/local/bin", "LANG=C.UTF-8"], "Entrypoint": ["kcm"]}
SITE_PACKAGES = "usr/local/lib/python3.14/site-packages"

_PROJECT = Path(__file__).parents[2]
_PREFIX = Path("/usr/local")
_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "config-3.*", "ensurepip", "idlelib", "pydoc_data", "turtle*", "venv"),
    *("tkinter", "_tkinter.*", "curses", "_curses*", "readline.*.so", "_test*.so", "xx*.so"),
    *("*.c", "*.h", "*.pyx", "*.pxd", "*.pxi", "*.pyi"),
    *("pip", "pip-*", "direct_url.json", "RECORD"),
)


class BuildError(Exception):
    """The message says which step failed."""


def _run(*command: str | Path) -> None:
    if subprocess.run(command).returncode:
        raise BuildError(f"this failed: {' '.join(map(str, command))[:200]}")


async def _install_python(prefix: Path) -> None:
    """Installs into `prefix` a Python that looks for its CAs and time zones under /usr/local."""
    try:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=virtual)
        await rattler.install(
            records, prefix, alternative_target_prefix=_PREFIX, show_progress=False
        )
    except Exception as error:  # rattler's errors have no common base.
        raise BuildError(f"cannot fetch Python from conda-forge: {error}") from None


def _strip(programs: list[Path]) -> None:
    """Debugging information is most of the interpreter and of some extensions."""
    binutils = fetch(
        "binutils",
        [f"binutils_impl_{rattler.Subdir.current()}"],
        "cannot fetch binutils from conda-forge: {error}",
        lambda: print("· fetching binutils from conda-forge (once)", flush=True),
    )
    _run(next(binutils.glob("*-strip")), "--strip-debug", *programs)


def _copy_python(prefix: Path, root: Path) -> None:
    local = root / _PREFIX.relative_to("/")
    shutil.copytree(prefix / "lib/python3.14", local / "lib/python3.14", ignore=_UNUSED)
    shutil.copytree(prefix / "share/zoneinfo", local / "share/zoneinfo")
    for name in "bin/python3.14", "ssl/cert.pem", "ssl/openssl.cnf":
        copy_to(root, prefix / name, _PREFIX / name)
    extensions = [prefix / each.relative_to(local) for each in local.rglob("*.so")]
    for library in needed_by([prefix / "bin/python3.14", *extensions]):
        path = Path(os.path.normpath(library))
        if path.is_relative_to(prefix):
            copy_to(root, path, _PREFIX / path.relative_to(prefix))
        else:
            copy_to(root, path, path)
            if path.name == "libc.so.6":  # Before glibc 2.34, resolving a name loads these.
                modules = [path.with_name(f"libnss_{name}.so.2") for name in ("files", "dns")]
                for each in filter(Path.exists, [*modules, *needed_by(modules)]):
                    copy_to(root, each, each)
    _strip([path for path in local.rglob("*") if path.is_file() and _is_elf(path)])


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _copy_commands(prefix: Path, root: Path) -> None:
    commands = root / "usr/local/bin"
    for name in "kcm", "pyinformer":
        # pip's own first lines name the interpreter in `prefix`, by way of a shell if it is long.
        script = (prefix / "bin" / name).read_text()
        body = script[script.index("\nimport ") :]
        (commands / name).write_text(f"#!{_PREFIX}/bin/python3.14{body}")
        (commands / name).chmod(0o755)
    (commands / "kube-controller-manager").symlink_to("kcm")
    for name in "python", "python3":
        (commands / name).symlink_to("python3.14")


def build(scratch: Path) -> Path:
    """Works in the empty directory `scratch`, and returns the image's root, which is inside it."""
    prefix, root = scratch / "python", scratch / "root"
    python = prefix / "bin/python3.14"
    asyncio.run(_install_python(prefix))
    _run(
        *("env", f"TMPDIR={scratch}", python, "-I", "-m", "pip", "install", "--quiet"),
        *("--disable-pip-version-check", "--no-warn-script-location", "--no-compile"),
        *("--root-user-action=ignore", "--constraint", _PROJECT / "constraints.txt"),
        f"{_PROJECT}[routes]",
    )
    _copy_python(prefix, root)
    _copy_commands(prefix, root)
    # On a read-only root, every start would compile the modules again.
    _run(
        *(python, "-m", "compileall", "-q", "-j0", "--invalidation-mode=unchecked-hash"),
        *("-s", root, "-p", "/", root / "usr/local/lib"),
    )
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    (root / "etc").mkdir()
    (root / "etc/nsswitch.conf").write_text("hosts: files dns\n")
    return root
