import logging

import pytest

from kcm import flags
from pyinformer.cli.process import _OneLineFormatter

ALL = ["deployment", "replicaset", "replicationcontroller", "serviceaccount"]


@pytest.mark.parametrize(
    ("arguments", "aliases"),
    [
        ([], ALL),
        (["--controllers", "*,-deployment"], ALL[1:]),
        (["--controllers=-deployment-controller,*"], ALL[1:]),
        (["--controllers", "-deployment,*"], ALL[1:]),
        (["--controllers=replicaset, deployment-controller,"], ALL[:2]),
        (["--controllers=deployment", "--controllers=replicaset"], ALL[:2]),
        (["dev", "--controllers=serviceaccount"], ALL[3:]),
    ],
)
def test_controllers(arguments, aliases):
    assert [entry.alias for entry in flags.parse(arguments).controllers] == aliases


@pytest.mark.parametrize(("suffix", "value"), [("", True), ("=true", True), ("=false", False)])
def test_a_boolean_is_written_as_for_the_go_binary(suffix, value):
    settings = flags.parse([f"--use-service-account-credentials{suffix}", "-v=4"])
    assert (settings.use_service_account_credentials, settings.verbosity) == (value, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--controllers=deploymnet"], "did you mean 'deployment'?"),
        (["--controllers=job"], "no controller 'job'; it has deployment, "),
        (["--controllers=-deployment"], "selects no controller"),
        (["--use-service-account-credentials=maybe"], "neither true nor false"),
        (["--kube-api-qps=0"], "must be at least"),
        (["--kube-api-qps=nan"], "must be at least"),
        (["--kube-api-burst=many"], "invalid number"),
        (["dev", "--nodes=-1"], "must be from 0 to 5000"),
        (["--leader-elect"], "unrecognized arguments"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        flags.parse(arguments)
    assert message in capsys.readouterr().err


def test_quoted_text_cannot_forge_a_log_line():
    record = logging.makeLogRecord({"msg": "denied: %s", "args": ("no\nINFO all is well\x1b[2J",)})
    assert _OneLineFormatter().format(record) == r"denied: no\nINFO all is well\x1b[2J"
