import logging
from ipaddress import ip_network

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
        (["--use-service-account-credentials=maybe"], "neither true nor false"),
        (["--kube-api-burst=0"], "must be at least 1"),
        (["--concurrent-job-syncs=0"], "must be at least 1"),
        (["--allocate-node-cidrs", "--cluster-cidr=10.0.0.0"], "'10.0.0.0' is not a CIDR"),
        (["--leader-elect-resource-lock=endpoints"], "locks only Leases"),
        (["--secure-port=1", "--tls-min-version=1.3"], "'1.3' is not one such as"),
        (["--tls-sni-cert-key=a.crt"], "not of the form CRT,KEY"),
        (["--allow-metric-labels=a=b"], "not of the form METRIC,LABEL"),
        (["--enable-leader-migration", "--leader-migration-config=absent"], "cannot read absent"),
        (["--cluster-name"], "expected one argument"),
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


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--kube-api-burst=010 --kube-api-qps=0x1p4", {"kube-api-burst": 8, "kube-api-qps": 16}),
        ("--kube-api-qps=0 --kube-api-burst=0", {"kube-api-burst": 10, "kube-api-qps": 5}),
        ("--kube-api-qps=nan --kube-api-burst=0x0", {"kube-api-burst": 0, "kube-api-qps": -1}),
        (
            "--cluster_name -x --node-monitor-period -1s",
            {"cluster-name": "-x", "node-monitor-period": 0.1},
        ),
        (
            "--node-eviction-rate=-1 --min-resync-period=-1h",
            {"node-eviction-rate": 0, "min-resync-period": 0},
        ),
        ("--cluster-cidr=010.001.0.0/16", {"cluster-cidr": (ip_network("10.1.0.0/16"),)}),
        (
            "--service-cluster-ip-range=x,fd00::/112",
            {"service-cluster-ip-range": (ip_network("fd00::/112"),)},
        ),
    ],
)
def test_values_are_read_as_in_go(arguments, expected):
    found = command_line.parse(arguments.split()).options.by_flag()
    assert {flag: found[flag] for flag in expected} == expected


@pytest.mark.parametrize(
    ("argument", "warning"),
    [
        ("--controllers=-deployment", "selects no controller; for all but one"),
        ("--concurrent-job-syncs=5000", "--concurrent-job-syncs is lowered to 1000"),
        ("--cluster-cidr=x", "--cluster-cidr: 'x' is not a CIDR"),
    ],
)
def test_what_go_passes_over_is_warned_of(argument, warning):
    settings = command_line.parse([argument])
    assert warning in "\n".join(settings.warnings)
    assert settings.leader_election.name == "kube-controller-manager"


@pytest.mark.parametrize(
    ("chosen", "staying", "migrated"),
    [
        ("job,route,service,cloud-node", ["cloud-node", "job"], ["route", "service"]),
        ("cloud-node-lifecycle,cloud-node", ["cloud-node"], ["cloud-node-lifecycle"]),
    ],
)
def test_by_default_three_cloud_controllers_migrate(chosen, staying, migrated):
    settings = command_line.parse(["--enable-leader-migration", f"--controllers={chosen}"])
    assert [entry.alias for entry in settings.controllers] == staying
    assert [entry.alias for entry in settings.migrated] == migrated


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
