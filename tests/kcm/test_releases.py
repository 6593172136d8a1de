"""The release that kcm behaves as, its feature gates, and the version skew policy."""

import json
import logging
import re
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from kcm import command_line, wiring
from kcm.releases import RELEASES, skew
from kcm.releases.gates import HONOURED, features_of, gates_of
from pyinformer import Client, Manager
from pyinformer.client import ConfigError
from releases import since


def features(server, *flags):
    return skew.features_for(server, command_line.parse(flags).options)


def go(plane, *flags):
    """What the Go binary says before it gives up on its kubeconfig."""
    command = [plane.binary("kube-controller-manager"), "--secure-port=0", "--kubeconfig=/absent"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr


@since("1.34.3", "The last change of a default")
def test_the_gates_of_1_34_are_the_go_binarys(plane):
    ours = gates_of(34)
    ours.pop("StatefulSetSemanticRevisionComparison")  # 1.34.0 lacks it.
    listed = re.findall(r"kube:(\w+)=true\|false \((\w+) - default=(\w+)\)", go(plane, "--help"))
    theirs = {name: (stage.lower(), default == "true") for name, stage, default in listed}
    for name in "AllAlpha", "AllBeta", "StatefulSetSemanticRevisionComparison":
        theirs.pop(name, None)
    assert theirs == {n: gate[:2] for n, gate in ours.items() if gate.stage in ("alpha", "beta")}

    flipped = ",".join(f"{name}={not gate.default}" for name, gate in ours.items())
    locked = re.findall(
        r"gate (\w+) to \w+, feature is locked", go(plane, f"--feature-gates={flipped}")
    )
    assert set(locked) == {name for name, gate in ours.items() if gate.is_locked}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--feature-gates=Unheard=true", "unrecognized feature gate: Unheard"),
        (
            "--feature-gates=JobSuccessPolicy=0",
            "JobSuccessPolicy to false, feature is locked to true",
        ),
        ("--feature-gates=PodDeletionCost", "missing bool value for PodDeletionCost"),
        ("--feature-gates=PodDeletionCost=maybe", "invalid value of PodDeletionCost=maybe"),
        ("--feature-gates=other:PodDeletionCost=true", "component not registered: other"),
        (
            "--feature-gates=PodCertificateRequest=true --emulated-version=1.33",
            "PodCertificateRequest to true, feature is PreAlpha at emulated version 1.33",
        ),
        ("--emulated-version=1.30", "1.30 is not between [1.31, "),
        ("--emulated-version=1.38", "1.38 is not between [1.31, "),
        ("--emulated-version=1.34.1", "patch version not allowed, got: kube=1.34.1"),
        ("--emulated-version=1.33,1.34", "duplicate version flag, kube=1.33 and kube=1.34"),
        ("--emulated-version=abc", "could not parse"),
    ],
)
def test_a_mistake_gets_the_go_binarys_words(flags, message, plane, capsys):
    with pytest.raises(SystemExit, match="2"):
        command_line.parse(flags.split())
    assert message in capsys.readouterr().err
    assert message in go(plane, *flags.split())


@pytest.mark.parametrize(
    "gate", ["CoordinatedLeaderElection", "TaintTolerationComparisonOperators"]
)
def test_a_feature_that_kcm_lacks_is_refused(gate, capsys):
    with pytest.raises(SystemExit, match="2"):
        command_line.parse([f"--feature-gates={gate}=true", "--emulated-version=1.37"])
    assert f"kcm does not implement {gate}=true" in capsys.readouterr().err


def test_each_release_turns_on_what_upstream_does():
    def on(release):
        return {name for name in HONOURED if features_of(release, [])[name]}

    assert {release: on(release) - on(release - 1) for release in (35, 36, 37)} == {
        35: {"DeploymentReplicaSetTerminatingReplicas", "HPAConfigurableTolerance"},
        36: {
            *("ComponentFlagz", "ComponentStatusz", "DRADeviceTaints", "DRAExtendedResource"),
            "MutableSchedulingDirectivesForSuspendedJobs",
        },
        37: {
            *("ClusterTrustBundle", "DRADeviceTaintRules", "HPAGeneration", "HPAScaleToZero"),
            *("MaxUnavailableStatefulSet", "PersistentVolumeClaimUnusedSinceTime"),
            *("PodCertificateRequest", "StorageVersionMigrator"),
        },
    }
    assert on(37) == HONOURED
    assert on(31) == {"PodDeletionCost"}


def test_each_honoured_gate_is_read():
    files = Path(wiring.__file__).parent.rglob("*.py")
    source = "".join(file.read_text() for file in files if file.name != "gates.py")
    assert [name for name in HONOURED if f'"{name}"' not in source] == []


def test_a_whole_stage_yields_to_a_named_gate_and_leaves_out_what_kcm_lacks(caplog):
    found = features(34, "--feature-gates=HPAScaleToZero=false,AllAlpha=true,AllBeta=false")
    names = "HPAScaleToZero", "DRADeviceTaints", "PodDeletionCost", "VolumeAttributesClass"
    assert [found[name] for name in names] == [False, True, False, True]
    assert "AllAlpha=true leaves out StorageVersionAPI" in caplog.text


def test_whether_a_gate_is_locked_depends_on_the_server():
    flag = "--feature-gates=HPAConfigurableTolerance=false"
    assert not features(36, flag)["HPAConfigurableTolerance"]
    with pytest.raises(ConfigError, match=r"in Kubernetes 1\.37: .* feature is locked to true"):
        features(37, flag)


@pytest.mark.parametrize(
    ("server", "flags", "release", "warns"),
    [
        *((each, [], each, False) for each in RELEASES),
        (38, [], 37, False),
        (39, ["--allow-version-skew"], 37, True),
        (30, [], 31, True),
        (None, [], 34, True),
        (36, ["--emulated-version=kube=1.35"], 35, False),
        (37, ["--emulated-version=1.34"], 34, True),
    ],
)
def test_the_release_follows_the_server(server, flags, release, warns, caplog):
    assert features(server, *flags).release == release
    assert ("but the server's release is" in caplog.text) == warns


@pytest.mark.parametrize(
    ("reply", "release"),
    [
        ({"minor": "32+", "gitVersion": "v1.32.3-eks-4"}, 32),
        ({"minor": "37", "emulationMinor": "36", "gitVersion": "v1.37.0"}, 36),
        ({"gitVersion": "v0.0.0-master"}, None),
    ],
)
def test_reading_the_servers_release(reply, release):
    assert skew.release_in(json.dumps(reply, indent=2).encode()) == release


@pytest.fixture
def assembled(proxy, monkeypatch, caplog):
    """Gives the controllers that kcm would run if the server said that it is of some release."""
    monkeypatch.setattr(wiring, "Manager", lambda name, **_: Manager(name))  # No gc.freeze() here.
    caplog.set_level(logging.INFO, "pyinformer.kcm")

    async def assembled(release, *flags):
        async def version(*_):
            return web.json_response({"gitVersion": f"v1.{release}.0"})

        proxy.intercept(lambda request: request.path == "/version", version)
        settings = command_line.parse([f"--kubeconfig={proxy.kubeconfig}", *flags])
        async with wiring.assembled(settings) as (manager, _):
            return set(manager.spec.controllers)

    return assembled


async def test_the_controllers_follow_the_server(assembled, caplog):
    before = await assembled(34)
    assert "skipping device-taint-eviction-controller: the feature gate DRADevice" in caplog.text
    assert await assembled(38) - before == {
        "device-taint-eviction-controller",
        "unused-claim-controller",
    }
    assert "does not serve StorageVersionMigration in any version" in caplog.text
    off = "--feature-gates=DynamicResourceAllocation=false,VolumeAttributesClass=false"
    assert before - await assembled(34, off) == {
        *("resource_claim", "resource_claim_release"),
        "volumeattributesclass-protection-controller",
    }


async def test_a_server_that_is_too_new_is_refused(assembled):
    with pytest.raises(ConfigError, match=r"is Kubernetes 1\.39, .* with --allow-version-skew"):
        await assembled(39, "--emulated-version=1.37")


async def test_some_controllers_get_a_higher_rate_limit(assembled, monkeypatch):
    limits, derive = [], Client.derive

    def noting(client, **options):
        limits.extend([(options["qps"], options["burst"])] if "qps" in options else [])
        return derive(client, **options)

    monkeypatch.setattr(Client, "derive", noting)
    await assembled(34, "--controllers=garbagecollector,job,namespace", "--kube-api-qps=10")
    assert limits == [(20, 30), (10, 30), (200, 3000)]


async def test_a_derived_client_can_have_another_limit(plane):
    async with Client.connect(kubeconfig=plane.kubeconfig, qps=0.001, burst=1) as slow:
        quick = slow.derive(qps=0.001, burst=3).derive()
        assert [await quick.request("GET", "/livez") for _ in range(3)] == [b"ok"] * 3
