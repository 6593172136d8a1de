import asyncio
import json
import os
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from identities import certificate_for, certificate_user, kubectl_whoami, whoami, whoami_with
from pyinformer import Client
from pyinformer.client import ConfigError, Unauthorized
from pyinformer.client.auth import exec_plugin
from waiting import eventually


def certificate(plane, name):
    certificate, key = certificate_for(plane, name)
    return {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}


async def test_a_plugin_is_run_as_kubectl_runs_it(plane, kubeconfig, plugin, alice):
    plugin.gives(token=alice)
    environment = [{"name": "SETTING", "value": "on"}]
    user = plugin.user(
        command="plugin/login", args=["a b", ""], env=environment, provideClusterInfo=True
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    path = kubeconfig(user, {"tls-server-name": "localhost", "extensions": [extension]})
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"
    ours, kubectls = ({**run, "pid": 0} for run in plugin.runs)
    assert ours == kubectls
    assert ours["info"]["spec"]["cluster"]["config"] == {"audience": "x"}


@pytest.mark.parametrize("form", ["token", "certificate"])
async def test_a_credential_is_renewed_before_it_expires(
    plane, kubeconfig, plugin, alice, bob, form, monkeypatch
):
    old, new = {"token": alice}, {"token": bob}
    if form == "certificate":
        old, new = certificate(plane, "alice"), certificate(plane, "bob")
    expiry = (datetime.now(UTC) + timedelta(seconds=1000)).strftime("%Y-%m-%dT%H:%M:%SZ")
    plugin.gives(**old, expirationTimestamp=expiry)
    loop = asyncio.get_running_loop()
    clock = loop.time
    async with Client.connect(kubeconfig=kubeconfig(plugin.user())) as client:
        plugin.gives(**new)
        monkeypatch.setattr(loop, "time", lambda: clock() + 600)
        assert await whoami(client) == "alice"
        monkeypatch.setattr(loop, "time", lambda: clock() + 900)
        assert await whoami(client) == "bob"
    assert len(plugin.runs) == 2


async def test_requests_that_get_a_401_share_one_run(kubeconfig, plugin, alice):
    plugin.gives(token="revoked")
    async with Client.connect(kubeconfig=kubeconfig(plugin.user())) as client:
        plugin.gives(token=alice)
        assert await asyncio.gather(*(whoami(client) for _ in range(20))) == ["alice"] * 20
    assert len(plugin.runs) == 2


async def test_a_second_401_is_raised(kubeconfig, plugin):
    plugin.gives(token="revoked")
    with pytest.raises(Unauthorized):
        await whoami_with(kubeconfig(plugin.user()))
    assert len(plugin.runs) == 2


async def test_a_certificate_that_comes_with_a_token_is_used(plane, kubeconfig, plugin, bob):
    plugin.gives(token=bob, **certificate(plane, "alice"))
    path = kubeconfig(plugin.user(args=None, env=None))
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"


async def test_a_users_own_credentials_win(plane, kubeconfig, plugin, alice, bob):
    plugin.gives(token=bob)
    for own in {"token": alice}, certificate_user(plane, "alice"):
        path = kubeconfig(plugin.user() | own)
        assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"
    assert plugin.runs == []


async def test_prompts_reach_the_user(kubeconfig, plugin, alice, capfd):
    plugin.gives(token=alice, stderr="Enter the code ABCD" + "." * 500_000)
    assert await whoami_with(kubeconfig(plugin.user())) == "alice"
    assert "Enter the code ABCD" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ({"code": 3}, "exit code 3"),
        ({"stdout": "Welcome!"}, "printed no ExecCredential"),
        ({"stdout": " " * 2_000_000}, "more than 1 MiB"),
        ({"stdout": '{"apiVersion": "v0", "status": {"token": "x"}}'}, "answered in v0"),
        (
            {"stdout": '{"apiVersion": "client.authentication.k8s.io/v1", "status": {}}'},
            "neither a token nor a certificate",
        ),
    ],
)
async def test_a_plugin_that_fails(kubeconfig, plugin, orders, message):
    plugin.does(**orders)
    with pytest.raises(ConfigError, match=message):
        await whoami_with(kubeconfig(plugin.user()))


async def test_a_missing_plugin_shows_its_hint(kubeconfig, plugin):
    user = plugin.user(command="./absent", installHint="Ask your administrator.")
    with pytest.raises(ConfigError, match=r"absent: No such file.*Ask your administrator"):
        await whoami_with(kubeconfig(user))


async def test_a_plugin_that_hangs_times_out(kubeconfig, plugin, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIMEOUT_SECONDS", 0.2)
    plugin.does(sleep=600)
    with pytest.raises(ConfigError, match="did not end in"):
        await whoami_with(kubeconfig(plugin.user()))


async def test_cancelling_leaves_no_process_behind(kubeconfig, plugin):
    plugin.does(sleep=600)
    task = asyncio.create_task(whoami_with(kubeconfig(plugin.user())))
    [run] = await eventually(lambda: plugin.runs)
    task.cancel()
    await asyncio.wait([task])
    with pytest.raises(ProcessLookupError):
        os.kill(run["pid"], 0)


@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda output: "\ufeff" + json.dumps(output)])
async def test_output_in_yaml_or_with_a_byte_order_mark(plane, kubeconfig, plugin, alice, dump):
    user = plugin.user()
    plugin.does(dump({"apiVersion": user["exec"]["apiVersion"], "status": {"token": alice}}))
    path = kubeconfig(user)
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"


@pytest.mark.parametrize(("year", "runs"), [("0001", 1), ("1970", 4)])
async def test_the_zero_time_never_expires_and_a_past_one_costs_a_run_per_request(
    kubeconfig, plugin, alice, year, runs
):
    plugin.gives(token=alice, expirationTimestamp=f"{year}-01-01T00:00:00Z")
    async with Client.connect(kubeconfig=kubeconfig(plugin.user())) as client:
        assert [await whoami(client) for _ in range(3)] == ["alice"] * 3
    assert len(plugin.runs) == runs
