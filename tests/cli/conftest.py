import sys

import pytest

from commands import finish
from objects import fresh_group
from pyinformer.cli.main import main


@pytest.fixture
def command(request, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, beside a `big.py` that holds the module's `SOURCE`."""
    group = fresh_group()
    (tmp_path / "big.py").write_text(request.module.SOURCE.replace("GROUP", group))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("pyinformer.cli.main.configure_logging", lambda level: None)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pyinformer", *map(str, arguments)])
        try:
            code = main()
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    command.group = group
    yield command
    sys.modules.pop("big", None)


@pytest.fixture
def helm(helm_program, plane, tmp_path):
    async def helm(*arguments, fails=False):
        """Returns the output, or the error of a command that must fail."""
        environment = "env", "-i", f"HOME={tmp_path}", f"KUBECONFIG={plane.kubeconfig}"
        done = await finish(*environment, helm_program, *arguments)
        assert bool(done.code) == fails, done.err + done.out
        return done.err if fails else done.out

    return helm
