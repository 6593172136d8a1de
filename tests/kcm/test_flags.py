import logging

import pytest

from kcm import catalogue, command_line
from kcm_controllers.common.durations import parse_duration
from pyinformer.cli.log_formats import TextFormatter

ALL = [entry.alias for entry in catalogue.CATALOGUE if entry.on_by_default]
REST = [alias for alias in ALL if alias != "deployment"]


@pytest.mark.parametrize(
    ("arguments", "aliases"),
    [
        ([], ALL),
        (["--controllers", "*,-deployment"], REST),
        (["--controllers=-deployment-controller,*"], REST),
        (["--controllers", "-deployment,*"], REST),
        (["--controllers=replicaset, deployment-controller,"], ["deployment", "replicaset"]),
        (["--controllers=deployment", "--controllers=replicaset"], ["deployment", "replicaset"]),
        (
            ["--controllers=*,bootstrapsigner,tokencleaner"],
            sorted([*ALL, "bootstrapsigner", "tokencleaner"]),
        ),
        (["dev", "--controllers=serviceaccount"], ["serviceaccount"]),
    ],
)
def test_controllers(arguments, aliases):
    assert [entry.alias for entry in command_line.parse(arguments).controllers] == aliases


@pytest.mark.parametrize(("suffix", "value"), [("", True), ("=true", True), ("=false", False)])
def test_a_boolean_is_written_as_for_the_go_binary(suffix, value):
    settings = command_line.parse([f"--use-service-account-credentials{suffix}", "-v=4"])
    assert (settings.options.use_service_account_credentials, settings.options.v) == (value, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--controllers=deploymnet"], "did you mean 'deployment'?"),
        (["--controllers=xyz"], f"no controller 'xyz'; it has {catalogue.CATALOGUE[0].alias}, "),
        (["--controllers=-deployment"], "selects no controller"),
        (["--use-service-account-credentials=maybe"], "neither true nor false"),
        (["--kube-api-qps=0"], "must be at least"),
        (["--kube-api-qps=nan"], "must be at least"),
        (["--kube-api-burst=many"], "invalid number"),
        (["dev", "--nodes=-1"], "must be from 0 to 5000"),
        (["--leader-select"], "unrecognized arguments"),
        (["--leader-elect", "--leader-elect-renew-deadline=20s"], "deadline < lease duration"),
        (["--leader-elect-retry-period=2"], "not a duration"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command_line.parse(arguments)
    assert message in capsys.readouterr().err


def test_quoted_text_cannot_forge_a_log_line():
    record = logging.makeLogRecord({"msg": "denied: %s", "args": ("no\nINFO all is well\x1b[2J",)})
    assert TextFormatter().format(record).endswith(r": denied: no\nINFO all is well\x1b[2J")


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5s", 1.5), ("-.5m", -30), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "1d", "s", "1h 30m", "1e3s", "9999999h"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_a_config_file_of_half_a_million_values_is_refused(tmp_path, capsys):
    (tmp_path / "kcm.yaml").write_text(f"controllers: [{'a,' * 500_000}]")
    with pytest.raises(SystemExit, match="2"):
        command_line.parse([f"--config={tmp_path / 'kcm.yaml'}"])
    assert "it has more than 10,000 values" in capsys.readouterr().err
