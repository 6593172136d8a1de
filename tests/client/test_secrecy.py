"""Secrets stay out of logs, errors, tracebacks and reprs."""

import logging
import traceback
from base64 import b64encode

import pytest

from identities import certificate_for, whoami, whoami_with
from pyinformer import Client
from pyinformer.api.core.v1 import Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import ConfigError, Invalid, TransportError, Unauthorized
from relay import connect_proxy

SECRET = "do-not-show-this"


@pytest.fixture
def shown(caplog):
    """All that the logs hold so far, and all the ways to print an error."""
    caplog.set_level(logging.DEBUG)

    def text(error):
        return "\n".join([caplog.text, repr(error), *traceback.format_exception(error)])

    return text


async def test_a_working_client(plane, kubeconfig, alice, caplog):
    caplog.set_level(logging.DEBUG)
    certificate, key = (b64encode(f.read_bytes()).decode() for f in certificate_for(plane, "x"))
    user = {"token": alice, "client-certificate-data": certificate, "client-key-data": key}
    async with connect_proxy(plane) as (port, _):
        path = kubeconfig(user, {"proxy-url": f"http://me:{SECRET}@127.0.0.1:{port}"})
        async with Client.connect(kubeconfig=path) as client:
            await whoami(client)
            transport = client.transport
            holders = client, transport.connections, transport.credentials
            text = caplog.text + repr([vars(holder) for holder in holders])
    assert "Identity(" in text
    for secret in alice, key, SECRET:
        assert secret not in text


@pytest.mark.parametrize(
    ("user", "cluster", "error"),
    [
        ({"token": SECRET}, {}, Unauthorized),
        ({"token": f"{SECRET}\nx"}, {}, ConfigError),
        ({"token": [SECRET]}, {}, ConfigError),
        ({"token": SECRET}, {"tls-server-name": "other.test"}, TransportError),
        ({"client-certificate-data": SECRET, "client-key-data": SECRET}, {}, ConfigError),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}, {}, ConfigError),
        ({}, {"server": f"https://me:{SECRET}@127.0.0.1"}, ConfigError),
        ({}, {"server": f"https://:{SECRET}@127.0.0.1"}, ConfigError),
        ({}, {"server": f"https://me:{SECRET}@127.0.0.1:port"}, ConfigError),
        ({}, {"proxy-url": f"socks5://me:{SECRET}@127.0.0.1"}, ConfigError),
        ({}, {"proxy-url": f"http://me:{SECRET}@127.0.0.1:port"}, ConfigError),
    ],
)
async def test_credentials_that_do_not_work(kubeconfig, shown, user, cluster, error):
    with pytest.raises(error) as raised:
        await whoami_with(kubeconfig(user, cluster))
    assert SECRET not in shown(raised.value)


@pytest.mark.parametrize("line", ['token: "{}', "token: !!int {}", "token: *{}", "token: {}: x"])
async def test_a_kubeconfig_that_does_not_parse(tmp_path, shown, line):
    (path := tmp_path / "config").write_text(line.format(SECRET))
    with pytest.raises(ConfigError) as raised:
        await whoami_with(path)
    assert SECRET not in shown(raised.value)


@pytest.mark.parametrize("code", [0, 1])
async def test_a_plugin_that_prints_a_bare_token(kubeconfig, plugin, shown, code):
    plugin.does(stdout=SECRET, stderr=SECRET, code=code)
    with pytest.raises(ConfigError) as raised:
        await whoami_with(kubeconfig(plugin.user()))
    assert SECRET not in shown(raised.value)


async def test_a_proxy_that_refuses(plane, kubeconfig, shown):
    async with connect_proxy(plane, "407 Who") as (port, _):
        path = kubeconfig({"token": SECRET}, {"proxy-url": f"http://me:{SECRET}@127.0.0.1:{port}"})
        with pytest.raises(TransportError) as raised:
            await whoami_with(path)
    for secret in SECRET, b64encode(f"me:{SECRET}".encode()).decode():
        assert secret not in shown(raised.value)


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("merge", {"data": {"b": "not base64"}}),
        ("strategic", {"data": {"b": "not base64"}}),
        ("json", [{"op": "add", "path": "/data/b", "value": "not base64"}]),
    ],
)
async def test_a_refused_patch_of_a_secret(client, namespace, shown, kind, patch):
    metadata = ObjectMeta(name="a", namespace=namespace)
    await client.create(Secret(metadata=metadata, data={"a": SECRET.encode()}))
    with pytest.raises(Invalid, match="illegal base64") as raised:
        await client.patch(Secret, "a", patch, namespace=namespace, type=kind)
    assert b64encode(SECRET.encode()).decode() not in shown(raised.value)
