"""kcm's command line, held against the Go binary's."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from commands import kubectl
from kcm import catalogue, command_line
from kcm.catalogue.entry import ForServer, Server
from kcm.options import go_flags
from kcm.releases.gates import features_of
from pyinformer.api.resource.v1 import DeviceClass

STATIC_POD = Path(__file__).parents[2] / "deploy" / "kube-controller-manager.yaml"
SAMPLES = {
    "": None,
    "duration": "1m30s",
    "int32": "24",
    "int": "24",
    "float32": "0.5",
    "float": "0.5",
}
SPECIAL = {
    "allow-metric-labels": "a,b=c,d",
    "bind-address": "::1",
    "cidr-allocator-type": "RangeAllocator",
    "cloud-provider": "external",
    "cluster-cidr": "10.0.0.0/16",
    "controllers": "-job,*",
    "emulated-version": "kube=1.34",
    "min-compatibility-version": "1.34",
    "feature-gates": "kube:WatchList=false",
    "logging-format": "json",
    "service-cluster-ip-range": "10.1.0.0/16",
    "tls-cipher-suites": "TLS_AES_128_GCM_SHA256",
    "tls-min-version": "VersionTLS12",
    "tls-sni-cert-key": "a.crt,a.key:a.example",
    "v": "2",
}
LATER_FLAGS = {
    **{
        f"concurrent-{w}-syncs": "int32"
        for w in ("device-taint-eviction", "disruption", "resourceclaim")
    },
    "controller-shutdown-timeout": "duration",
    "min-compatibility-version": "strings",
    "tls-curve-preferences": "int32",
}
"""The Go binaries of 1.35 to 1.37 have these too."""


@pytest.fixture(scope="module")
def go_help(plane):
    return subprocess.check_output([plane.binary("kube-controller-manager"), "--help"], text=True)


@pytest.fixture(scope="module")
def go_types(go_help):
    found = dict(re.findall(r"^ {2,6}(?:-\w, )?--([-\w]+)(?: (\S+))?", go_help, re.M))
    assert len(found) > 120
    return {flag: kind for flag, kind in found.items() if flag not in ("help", "version")}


def test_every_flag_is_honoured_warned_of_or_refused(go_types, capsys):
    ignored = {flag for each in go_flags.IGNORED.values() for flag in each}
    go_types = {**go_types, "allow-untagged-cloud": "", "node-sync-period": "duration"}  # Hidden.
    go_types |= LATER_FLAGS
    assert ignored | go_flags.REFUSED.keys() | go_flags.WORKERS.keys() <= go_types.keys()
    pair = ["--tls-cert-file=a", "--tls-private-key-file=b", "--controllers=job"]
    pair.append("--leader-elect=false")  # The sample durations do not make a valid election.
    for flag, kind in go_types.items():
        value = SPECIAL.get(flag, SAMPLES.get(kind, "text"))
        for form in [[f"--{flag}={value}"], [f"--{flag}", value]] if value else [[f"--{flag}"]]:
            if flag in go_flags.REFUSED:
                with pytest.raises(SystemExit, match="2"):
                    command_line.parse([*pair, *form])
                assert f"--{flag}: not supported, since" in capsys.readouterr().err
            else:
                warned = any(
                    f"--{flag} has no" in w for w in command_line.parse([*pair, *form]).warnings
                )
                assert warned == (flag in ignored), flag


def test_the_defaults_are_the_go_binarys(go_help):
    stated = re.findall(r'^ +--([-\w]+) .*\(default "?([^"\n]*)"?\)$', go_help, re.M)
    plain = command_line.parse([], command_line.GO_NAME)
    defaults, differing = plain.options.by_flag(), {}
    for flag, default in stated:
        if not default.startswith("[") and flag in defaults:
            explicit = command_line.parse([f"--{flag}={default}"], command_line.GO_NAME).options
            if explicit.by_flag()[flag] != defaults[flag]:
                differing[flag] = default
    assert (len(stated) > 60, differing) == (True, {})
    assert plain.leader_election.name == "kube-controller-manager"


def test_as_kcm_it_takes_the_lease_but_no_port_unasked():
    plain = command_line.parse([])
    assert (plain.leader_election.name, plain.options.secure_port) == ("kube-controller-manager", 0)
    assert command_line.parse(["dev"]).leader_election is None
    assert command_line.parse(["--bind_address", "127.0.0.1"]).options.secure_port == 10257


def test_an_empty_value_is_the_default():
    empty = command_line.parse(
        ["--bind-address=", "--leader-elect-resource-namespace="], command_line.GO_NAME
    )
    assert (empty.options.bind_address, empty.leader_election.namespace) == (None, "kube-system")


def test_the_cipher_suites_are_the_go_binarys(go_help, capsys):
    theirs = re.findall(r"\bTLS_\w+", go_help)
    assert len(theirs) > 20
    assert command_line.parse(
        [f"--tls-cipher-suites={','.join(theirs)}"]
    ).options.tls_cipher_suites == tuple(theirs)
    mistaken = f"--tls-cipher-suites={theirs[0]},TLS_RSA_WITH_AES_128_GMC_SHA256"
    with pytest.raises(SystemExit, match="2"):
        command_line.parse([mistaken], command_line.GO_NAME)
    assert "'TLS_RSA_WITH_AES_128_GMC_SHA256' is not the name" in capsys.readouterr().err


def test_every_controller_is_had_or_named_as_lacking(go_help):
    listed = re.search(r"All controllers: (.*)", go_help)[1].split(", ")
    had = {entry.name for entry in catalogue.CATALOGUE}
    (warning,) = command_line.parse([f"--controllers={','.join(listed)}"]).warnings
    assert set(warning.partition(": ")[2].split(", ")) == set(listed) - had
    assert had - set(listed) == {"cloud-node-controller"}
    off = re.search(r"Disabled-by-default controllers: (.*?)(?: \(|$)", go_help, re.M)[1].split(
        ", "
    )
    assert {entry.name for entry in catalogue.CATALOGUE if not entry.on_by_default} == had & set(
        off
    )
    assert "validatingadmissionpolicy-status" in command_line.parse([]).warnings[0]


def test_each_worker_flag_is_for_a_controller():
    assert set(go_flags.WORKERS.values()) <= {entry.alias for entry in catalogue.CATALOGUE}


async def test_the_static_pod_is_valid_and_sets_only_what_is_honoured(plane):
    await kubectl(plane, "create", "--dry-run=server", "-f", STATIC_POD)
    program, *arguments = yaml.safe_load(STATIC_POD.read_text())["spec"]["containers"][0]["command"]
    assert [w for w in command_line.parse(arguments, program).warnings if "lacks" not in w] == []


@pytest.fixture
def with_config(tmp_path):
    def with_config(text, *arguments):
        (tmp_path / "kcm.yaml").write_bytes(text.encode())
        return command_line.parse([*arguments, "--config", str(tmp_path / "kcm.yaml")])

    return with_config


@pytest.mark.parametrize("flag", ["concurrent-gc-syncs", "concurrent-resource-quota-syncs"])
def test_tasks_with_workers_of_their_own_get_their_flag(flag):
    settings = command_line.parse([f"--{flag}=7", f"--controllers={go_flags.WORKERS[flag]}"])
    (entry,) = settings.controllers
    create, server = entry.create, Server(features_of(34, []), {DeviceClass: DeviceClass})
    arguments = (settings.options, server) if isinstance(create, ForServer) else [settings.options]
    assert getattr(create, "create", create)(*arguments)._workers == 7


def test_a_config_file_has_the_same_settings_and_flags_win(with_config):
    text = (
        "\ufeff# ours\r\ncontrollers: [-job, '*']\r\nkube-api-qps: 50\r\nv: 2\r\n"
        "leader-elect: true  # always\r\nfeature-gates: {MemoryQoS: true}\r\ncluster-name: no\r\n"
    )
    read = with_config(text)
    assert "job" not in [entry.alias for entry in read.controllers]
    assert (read.options.kube_api_qps, read.options.v, read.options.cluster_name) == (50, 2, "no")
    assert read.leader_election
    assert "MemoryQoS" in read.warnings[-1]
    won = with_config(text, "--controllers", "job", "--leader-elect=false", "-v=4")
    assert [entry.alias for entry in won.controllers] == ["job"]
    assert (won.options.kube_api_qps, won.options.v, won.leader_election) == (50, 4, None)


def test_a_leading_zero_is_octal_only_on_the_command_line(with_config):
    text = "terminated-pod-gc-threshold: 0100\nconcurrent-job-syncs: '010'\nkube-api-burst: 089\n"
    options = with_config(text, "--max-endpoints-per-slice=010").options
    assert (options.terminated_pod_gc_threshold, options.kube_api_burst) == (100, 89)
    assert (options.workers_of("job"), options.max_endpoints_per_slice) == (10, 8)


def test_the_pairs_of_a_mapping_may_hold_commas(with_config):
    options = with_config("allow-metric-labels: {'m,l': 'a,b', 'n,l': c}").options
    assert options.allow_metric_labels == (("m,l", "a,b"), ("n,l", "c"))


def test_a_gate_that_the_release_does_not_take_is_only_a_warning_in_a_file(with_config):
    options = with_config(
        "feature-gates: {Unheard: true, NodeSwap: false, JobManagedBy: 0}"
    ).options
    features = features_of(34, options.feature_gates)
    assert (features.values["NodeSwap"], features["JobManagedBy"]) == (True, False)
    assert [warning.split()[1] for warning in features.warnings] == [
        "Unheard=true",
        "NodeSwap=false",
    ]


def test_the_flags_of_later_releases_are_taken():
    flags = [
        *("--concurrent-device-taint-eviction-syncs=3", "--concurrent-disruption-syncs=4"),
        *("--concurrent-resourceclaim-syncs=5", "--controller-shutdown-timeout=0"),
        *("--min-compatibility-version=1.36", "--tls-curve-preferences=4588,29"),
        "--controllers=svm,-podgroup-protection-controller,-resourcepoolstatusrequest-controller",
    ]
    settings = command_line.parse(flags)
    aliases = "device-taint-eviction-controller", "disruption", "resource-claim-controller"
    assert [settings.options.workers_of(alias) for alias in aliases] == [3, 4, 5]
    assert [entry.name for entry in settings.controllers] == ["storage-version-migrator-controller"]
    assert settings.warnings == [
        "--min-compatibility-version has no effect: no controller depends on it"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kubeAPIQPS: 5", "unknown key 'kubeAPIQPS'; did you mean 'kube-api-qps'?"),
        ("config: other.yaml", "unknown key 'config'"),
        ("- a", "must be a mapping"),
        ("v: 1\nv: 2", "the key v is given twice"),
        ("controllers: [[job]]", "controllers must be a value"),
        ("kube-api-qps: many", "kcm.yaml: argument --kube-api-qps: invalid number"),
        ("controllers: [*]", "at line 1"),
    ],
)
def test_mistakes_in_a_config_file_are_named(with_config, text, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        with_config(text)
    assert message in capsys.readouterr().err
