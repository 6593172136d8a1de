import re
import sys

from commands import PYINFORMER, finish


async def test_a_new_project_passes_its_test_and_is_never_overwritten(tmp_path):
    assert (await finish(*PYINFORMER, "new", "my-shop", cwd=tmp_path)).code == 0
    project = tmp_path / "my-shop"
    tested = await finish(sys.executable, "-m", "pytest", "-Werror", cwd=project)
    assert (tested.code, "2 passed" in tested.out) == (0, True), tested.out
    assert re.search(r"result: \d\d of \d\d plans were run in \d+ s; none failed", tested.out)
    (project / "my_shop.py").write_text("mine")
    again = await finish(*PYINFORMER, "new", "my-shop", cwd=tmp_path)
    assert (again.code, again.err) == (1, "pyinformer new: cannot create my-shop: File exists\n")
    assert (project / "my_shop.py").read_text() == "mine"
