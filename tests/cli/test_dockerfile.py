"""The scaffold's Dockerfile, followed step by step in directories, without a container engine."""

import json
import os
import shutil
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from aiohttp import web
from hatchling.builders.wheel import WheelBuilder

from commands import PYINFORMER, finish
from pyinformer.runtime.listening import listening

ROOT = Path(__file__).parents[2]
DRIVER = "driver-1-py3-none-any.whl"


@pytest.fixture
async def index(tmp_path):
    """A package index that has only `driver`, and notes what it is asked for."""
    with zipfile.ZipFile(tmp_path / DRIVER, "w") as wheel:
        wheel.writestr("driver.py", "")
        wheel.writestr(
            "driver-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: driver\nVersion: 1"
        )
        wheel.writestr("driver-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("driver-1.dist-info/RECORD", "")
    asked = []

    async def answer(request):
        asked.append(request.path)
        if request.path == f"/{DRIVER}":
            return web.Response(body=(tmp_path / DRIVER).read_bytes())
        return web.Response(text=f'<a href="/{DRIVER}">{DRIVER}</a>', content_type="text/html")

    async with listening("index", "127.0.0.1:0", [web.get("/{path:.*}", answer)], 1) as address:
        yield f"http://{address}", asked


def base_image(directory):
    """A Python with pip, setuptools and pyinformer's dependencies, but no pyinformer."""
    venv.create(directory, symlinks=True)
    (site,) = directory.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "pyinformer" not in each.name:
            (site / each.name).symlink_to(each)
    return site


async def test_the_image_holds_the_project_and_its_dependencies(tmp_path, index):
    await finish(*PYINFORMER, "new", "my-shop", cwd=tmp_path)
    project, image, (url, asked) = tmp_path / "my-shop", tmp_path / "usr/local", index
    for name, old, new in [
        ("pyproject.toml", '["pyinformer>=', '["driver", "pyinformer[opentelemetry]>='),
        ("my_shop.py", "\nmanager = ", "\nimport driver\nmanager = "),
    ]:
        (project / name).write_text((project / name).read_text().replace(old, new))
    lines = (project / "Dockerfile").read_text().splitlines()
    steps = dict(line.split(" ", 1) for line in lines if line and "compileall" not in line)
    (compiling,) = (line.removeprefix("RUN ") for line in lines if "compileall" in line)
    library = tmp_path / "library"
    library.mkdir()
    (library / "module.py").touch()
    compiling = compiling.replace(
        f"/usr/local/lib/{steps['FROM'].replace(':', '')[:-5]}", "library"
    )
    site = base_image(image)
    clean = "env", "-i", f"PATH={image}/bin:{os.defpath}", f"PIP_CONFIG_FILE={os.devnull}"
    assert (await finish(*clean, "sh", "-c", compiling, cwd=tmp_path)).code == 0
    assert list(library.glob("__pycache__/module.*.pyc"))
    pip = f"python -m pip --disable-pip-version-check install --no-build-isolation -i {url}"
    run = steps["RUN"].replace("/install", f"{tmp_path}/install").replace("pip install", pip)

    without_wheel = await finish(*clean, "sh", "-c", run, cwd=project)
    assert (without_wheel.code, "pyinformer-*.whl" in without_wheel.err) == (1, True)
    list(WheelBuilder(str(ROOT)).build(directory=str(project), versions=["standard"]))
    built = await finish(*clean, "sh", "-c", f"{run} --no-compile", cwd=project)
    assert built.code == 0, built.err
    assert asked == ["/driver/", f"/{DRIVER}"]

    _, source, target = steps["COPY"].split()
    shutil.copytree(f"{tmp_path}{source}", f"{tmp_path}{target}", dirs_exist_ok=True)
    shutil.rmtree(project)
    assert (site / "pyinformer").is_dir()
    program, _, module = json.loads(steps["CMD"])
    printed = await finish(*clean, program, "manifests", module, "--crds-only", cwd=image)
    assert (printed.err, "kind: Greeting" in printed.out) == ("", True)
