"""The programs that release 0.1.0 shows keep working, under the tests of today's programs.

`release/` holds the Python blocks of its docs, its examples, and what its `pyinformer new` wrote.
Those files never change. A program may differ from them only by `UPGRADE_STEPS`.
"""

import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from commands import PYINFORMER, finish
from own_loop import run_on_own_loop
from pyinformer.testing import ControlPlane
from tests.test_docs import ROOT, Programs
from tests.testing.test_pytest_plugin import OPERATOR

RELEASE = Path(__file__).with_name("release")

# CHANGELOG.md names each of these.
UPGRADE_STEPS = {
    "list your own kinds in crds=, for `pyinformer manifests`": [
        ("examples/web.py", 'Manager("web-operator")', 'Manager("web-operator", crds=[Web])'),
        ("scaffold/my_operator.py", '"my-operator")', '"my-operator", crds=[Greeting])'),
    ],
}


def upgraded(path):
    text = (RELEASE / path).read_text()
    for file, old, new in (edit for edits in UPGRADE_STEPS.values() for edit in edits):
        if file == path:
            assert text.count(old) == 1
            text = text.replace(old, new)
    return text


def upgraded_copy(folder, directory):
    def copy(source, target):
        Path(target).write_text(upgraded(Path(source).relative_to(RELEASE).as_posix()))

    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(RELEASE / folder, directory / folder, copy_function=copy, ignore=ignore)


@pytest.fixture(scope="module")
def plane():
    """The programs act on every namespace, and have the same names as today's."""
    arguments = ["--disable-admission-plugins=ServiceAccount"]
    plane = run_on_own_loop(ControlPlane(scheduler=False, api_server_args=arguments).__aenter__())
    yield plane
    run_on_own_loop(plane.__aexit__())


class TestReleasedManual(Programs):
    def text_of(self, page):
        return upgraded(page)


async def test_the_scaffold_and_the_guide_on_testing_pass_their_own_tests(tmp_path):
    project = shutil.copytree(RELEASE / "scaffold", tmp_path / "project")
    (project / "web.py").write_text(OPERATOR)
    blocks = re.findall(r"(?s)```python\n(.*?)```", upgraded("docs/guides/testing.md"))
    (project / "test_web.py").write_text("\n".join(blocks))
    tested = await finish(sys.executable, "-m", "pytest", "-Werror", cwd=project)
    assert (tested.code, "4 passed" in tested.out) == (0, True), tested.out


async def test_the_scaffold_prints_its_crd(tmp_path):
    project = upgraded_copy("scaffold", tmp_path)
    printed = await finish(*PYINFORMER, "manifests", "my_operator", "--crds-only", cwd=project)
    assert yaml.safe_load(printed.out)["metadata"]["name"] == "greetings.my-operator.example.com"


WITH_OTHER_EXAMPLES = """
import pathlib, sys, pytest
sys.path.insert(0, "tests/support")
import commands
commands.EXAMPLES = examples = pathlib.Path(sys.argv[1])
sys.exit(pytest.main([f"-opythonpath=. '{examples}' tests/support", *sys.argv[2:]]))
"""
TESTS_OF_EXAMPLES = [
    "tests/examples/test_examples.py::test_web[plain]",
    "tests/examples/test_examples.py::test_secret_copier",
    "tests/examples/test_examples.py::test_zone_labeller",
    "tests/examples/test_database.py::test_conversion_loses_nothing",
    "tests/examples/test_database.py::test_a_database_from_creation_to_deletion",
    "tests/runtime/manager/test_clusters.py::test_the_replicator_example",
    "tests/kcm/test_command.py::test_the_demo_tells_its_steps",
]


async def test_the_examples(tmp_path):
    """They have the same module names as today's, so they need a process of their own."""
    arguments = upgraded_copy("examples", tmp_path), f"--basetemp={tmp_path / 'tests'}"
    command = sys.executable, "-c", WITH_OTHER_EXAMPLES, *arguments, "-pno:cacheprovider"
    tested = await finish(*command, *TESTS_OF_EXAMPLES, cwd=ROOT)
    assert (tested.code, f"{len(TESTS_OF_EXAMPLES)} passed" in tested.out) == (0, True), tested.out
