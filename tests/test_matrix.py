"""`make matrix` covers what the project declares."""

import pytest

from tools import matrix

PYPROJECT = """
[project]
dependencies = ["a>=3.13.4,<4", "b_c >= 0.9; python_version >= '3.12'", "d", "e; x >= '1'"]
optional-dependencies = {testing = ["f-g<2,>=1.0"], dev = ["h>=1"], bench = ["i>=1"]}
"""


def test_each_lower_bound_that_users_get_is_pinned():
    assert matrix.lowest_versions(PYPROJECT) == ["a==3.13.4", "b_c==0.9", "f-g==1.0"]


def test_the_docs_list_every_cell():
    page = (matrix.ROOT / "docs/reference/versions.md").read_text()
    assert [name for name in matrix.CELLS if f"`{name}`" not in page] == []


def test_an_unknown_cell_is_refused(capsys):
    with pytest.raises(SystemExit):
        matrix.main(["--cells=lowest,python-2"])
    assert "no cell 'python-2'; there are kubernetes-1.31," in capsys.readouterr().err
