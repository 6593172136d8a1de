import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_a_program_without_a_port_imports_no_server():
    script = "import sys, pyinformer.cli.run; assert 'aiohttp' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_wheel_holds_three_typed_packages_and_runs_on_its_own(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    packages = {path.parent.name for path in (tmp_path / "site").glob("*/py.typed")}
    assert packages == {"pyinformer", "kcm_controllers", "kcm"}
    assert len(list((tmp_path / "site").iterdir())) == 4
    assert "kcm = kcm.main:main" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()
    script = (
        "import sys, kcm.main, kcm_controllers, pyinformer\n"
        "print(*(m.__file__ for m in (kcm, kcm_controllers, pyinformer)), sep='\\n')\n"
        "assert not {'pyinformer.testing', 'kubernetes_asyncio'} & set(sys.modules)\n"
        "kcm.main.main()"
    )
    *origins, version = subprocess.check_output(
        [sys.executable, "-c", script, "--version"],
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        cwd=tmp_path,
        text=True,
    ).splitlines()
    assert all(Path(origin).is_relative_to(tmp_path) for origin in origins)
    assert version.startswith("kcm 0.")
