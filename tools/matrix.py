"""Runs the tests on each supported release of Kubernetes, of Python and of the dependencies.

Usage: python -m tools.matrix [--cells NAME,...] [PYTEST_ARGUMENT...]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyinformer.testing import ControlPlaneError
from pyinformer.testing.control_plane.binaries import fetch, find_binaries
from tools.servers.building import variables

ROOT = Path(__file__).parents[1]
_ENVIRONMENTS = ROOT / ".venv" / "matrix"
_KCM_FOLDERS = (
    "benchmarks",
    "comparison",
    "controllers",
    "faults",
    "kcm",
    "parity",
    "perturbation/test_kcm.py",
    "rough",
)
_CORE_TESTS = "tests/cache tests/client tests/runtime"
_OWN_EXTRAS = "dev", "bench"


class Cell(NamedTuple):
    kubernetes: str = "1.34.3"
    python: str | None = None
    """A release to fetch. Without one, the tests run in this program's own environment."""
    lowest_dependencies: bool = False
    with_kcm: bool = True
    only_core: bool = False
    """Only the tests of the client, the informers and the runtime run."""
    custom_kinds: bool = False
    """The newest release serves the custom kinds, and only tests that can use those run."""


CELLS = {
    "kubernetes-1.31": Cell("1.31", with_kcm=False),
    "kubernetes-1.32": Cell("1.32", only_core=True),
    "kubernetes-1.33": Cell("1.33", only_core=True),
    "custom-kinds-1.37": Cell(only_core=True, custom_kinds=True),
    "python-3.12": Cell(python="3.12"),
    "python-3.13": Cell("1.34.0", python="3.13"),
    "python-3.14": Cell(python="3.14"),
    "lowest": Cell(python="3.11", lowest_dependencies=True),
}


def lowest_versions(pyproject: str) -> list[str]:
    """Returns constraints that hold each dependency that users get at its lower bound."""
    project = tomllib.loads(pyproject)["project"]
    optional = project["optional-dependencies"]
    extras = (each for name in optional if name not in _OWN_EXTRAS for each in optional[name])
    bounds = (
        re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)", requirement)
        for requirement in (*project["dependencies"], *extras)
    )
    return [f"{found[1]}=={found[2]}" for found in bounds if found]


def _say(text: str) -> None:
    print(f"· {text}", flush=True)


def _python_for(name: str, cell: Cell) -> Path:
    """Makes the cell's virtual environment, unless the one from an earlier run is up to date."""
    if cell.python is None:
        return Path(sys.executable)
    pyproject = (ROOT / "pyproject.toml").read_text()
    if cell.lowest_dependencies:
        constraints = "\n".join(lowest_versions(pyproject))
    else:
        constraints = (ROOT / "constraints.txt").read_text()
    directory = _ENVIRONMENTS / name
    python, stamp = directory / "bin" / "python", directory / ".installed"
    inputs = f"{cell.python}\n{constraints}\n{pyproject}"
    if python.exists() and stamp.exists() and stamp.read_text() == inputs:
        return python
    programs = fetch(
        f"python-{cell.python}",
        [f"python {cell.python}.*"],
        f"cannot fetch Python {cell.python} from conda-forge: {{error}}",
        lambda: _say(f"fetching Python {cell.python} from conda-forge"),
    )
    _say(f"installing pyinformer and its tools into {directory.relative_to(ROOT)}")
    shutil.rmtree(directory, ignore_errors=True)
    subprocess.run([programs / "python", "-m", "venv", directory], check=True)
    (directory / "constraints.txt").write_text(constraints)
    install = "install", "--quiet", "--disable-pip-version-check", "--no-compile"
    wanted = "--constraint", directory / "constraints.txt", "--editable", ".[dev]"
    subprocess.run([python, "-m", "pip", *install, *wanted], check=True, cwd=ROOT)
    stamp.write_text(inputs)
    return python


def _passes(name: str, arguments: Sequence[str]) -> bool:
    cell = CELLS[name]
    _say(f"cell {name}")
    try:
        find_binaries(_say, cell.kubernetes)
        servers = variables(_say, custom_kinds=cell.custom_kinds)
        python = _python_for(name, cell)
    except (ControlPlaneError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return False
    chosen = [] if cell.with_kcm else [f"--ignore=tests/{each}" for each in _KCM_FOLDERS]
    if cell.only_core:
        chosen = ["-o", f"testpaths={_CORE_TESTS}"]
    environment = {**os.environ, **servers, "PYINFORMER_KUBERNETES_VERSION": cell.kubernetes}
    command: list[str | Path] = [python, "-m", "pytest", "-rfEs", *chosen, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def _cell_names(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    for name in names:
        if name not in CELLS:
            raise argparse.ArgumentTypeError(f"no cell {name!r}; there are {', '.join(CELLS)}")
    return names


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tools.matrix", allow_abbrev=False, epilog="Other arguments go to pytest."
    )
    parser.add_argument("--cells", type=_cell_names, help=f"some of {', '.join(CELLS)}")
    options, for_pytest = parser.parse_known_args(arguments)
    results = {name: _passes(name, for_pytest) for name in options.cells or CELLS}
    for name, passed in results.items():
        print(f"{name:20}{'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
