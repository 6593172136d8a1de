"""A client's life, the clients derived from it, and its dealings with kubernetes_asyncio."""

import asyncio

import anyio
import pytest
from kubernetes_asyncio import client as library
from kubernetes_asyncio.config import load_kube_config

from identities import certificate_user, user_info, whoami, whoami_with
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.client import ConfigError, Forbidden, TransportError
from relay import deaf_peer


async def library_whoami(api):
    body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    review = await library.AuthenticationV1Api(api).create_self_subject_review(body)
    return review.status.user_info.username.rpartition(":")[2]


def configuration_for(plane, **options):
    return library.Configuration(plane.server, ssl_ca_cert=str(plane.ca_file), **options)


async def test_it_opens_and_closes_in_different_tasks(plane):
    client = Client.connect(kubeconfig=plane.kubeconfig)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="not open"):
            await whoami(client)
        await asyncio.create_task(client.__aenter__())
        assert await whoami(client) == "admin"
        with pytest.raises(RuntimeError, match="already open"):
            await client.__aenter__()
        await asyncio.create_task(client.__aexit__())


async def test_closing_under_cancellation_closes_everything(plane, namespace):
    client = await Client.connect(kubeconfig=plane.kubeconfig).__aenter__()
    derived = client.derive()
    async with client.watch(ConfigMap, namespace=namespace) as stream:
        reader = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        with anyio.CancelScope() as scope:
            scope.cancel()
            await client.__aexit__()
        with pytest.raises(TransportError):
            await asyncio.wait_for(reader, 30)
    with pytest.raises(RuntimeError, match="not open"):
        await whoami(derived)


def sockets_of(client):
    connections = client.transport.connections.requests._connections
    return [each.transport.get_extra_info("socket") for each in connections]


async def test_a_cancelled_request_leaves_no_socket_behind(plane):
    serving = plane.directory / "apiserver.crt", plane.directory / "apiserver.key"
    async with deaf_peer(*serving) as (port, asked):
        server = f"https://127.0.0.1:{port}"
        async with Client.connect(kubeconfig=plane.kubeconfig, server=server) as client:
            request = asyncio.ensure_future(client.request("GET", "/version"))
            await asked.wait()
            sockets = sockets_of(client)
            request.cancel()
            await asyncio.wait([request])
        assert [each.fileno() for each in sockets] == [-1]


async def test_nor_does_one_whose_peer_never_says_goodbye(plane):
    serving = plane.directory / "apiserver.crt", plane.directory / "apiserver.key"
    async with deaf_peer(*serving, b"HTTP/1.1 204 \r\nConnection: close\r\n\r\n") as (port, _):
        server = f"https://127.0.0.1:{port}"
        async with Client.connect(kubeconfig=plane.kubeconfig, server=server) as client:
            await client.request("GET", "/version")
            sockets = sockets_of(client)
        assert [each.fileno() for each in sockets] == [-1]


async def test_a_derived_client_has_its_own_user_agent(proxy, proxied):
    await whoami(proxied.derive(user_agent="replicaset"))
    await whoami(proxied)
    agents = [request.headers["User-Agent"] for request in proxy.requests]
    assert agents == ["replicaset", "pyinformer"]


async def test_a_derived_client_presents_only_its_token(plane, kubeconfig, alice):
    async def token():
        return alice, 3600

    root = certificate_user(plane, "root", ["system:masters"])
    for user, name in (root, "root"), (root | {"as": "dave"}, "dave"):
        async with Client.connect(kubeconfig=kubeconfig(user)) as client:
            derived = client.derive(token=token)
            assert [await whoami(c) for c in [client, derived] * 2] == [name, "alice"] * 2
            assert "system:masters" not in (await user_info(derived)).groups
            with pytest.raises(Forbidden):
                await derived.watch(Namespace, resource_version="0").__aenter__()


async def test_a_derived_client_asks_again_after_a_401(client, alice):
    tokens = [alice, "revoked"]

    async def token():
        return tokens.pop(), 3600

    derived = client.derive(token=token)
    assert await asyncio.gather(*(whoami(derived) for _ in range(5))) == ["alice"] * 5


async def test_a_failure_to_get_a_token_is_not_about_the_callers_object(client):
    derived = client.derive(token=lambda: client.get(Namespace, "absent"))
    with pytest.raises(ConfigError, match="cannot get a token"):
        await derived.get(Namespace, "default")


async def test_a_configuration_that_the_library_loaded(plane):
    configuration = library.Configuration()
    await load_kube_config(str(plane.kubeconfig), client_configuration=configuration)
    assert await whoami_with(configuration=configuration) == "admin"
    with pytest.raises(ValueError, match="not both"):
        Client.connect(configuration=configuration, context="local")


@pytest.mark.parametrize("key", ["BearerToken", "authorization"])
async def test_a_configuration_with_a_token(plane, alice, key):
    whole = configuration_for(plane, api_key={key: f"Bearer {alice}"})
    parts = configuration_for(plane, api_key={key: alice}, api_key_prefix={key: "Bearer"})
    assert [await whoami_with(configuration=c) for c in (whole, parts)] == ["alice"] * 2


async def test_a_configurations_refresh_hook_runs_after_a_401(plane, alice):
    tokens, configuration = [alice, "revoked"], configuration_for(plane)

    async def refresh(target):
        target.api_key["BearerToken"] = f"Bearer {tokens.pop()}"

    configuration.refresh_api_key_hook = refresh
    assert await whoami_with(configuration=configuration) == "alice"


async def test_lending_a_certificate(client):
    async with library.ApiClient(await client.lend_configuration()) as api:
        assert await library_whoami(api) == "admin"


async def test_a_lent_token_follows_rotation(kubeconfig, tmp_path, alice, bob, frequent_rereads):
    (tmp_path / "token").write_text(alice)
    async with (
        Client.connect(kubeconfig=kubeconfig({"tokenFile": "token"})) as client,
        library.ApiClient(await client.lend_configuration()) as api,
    ):
        assert await library_whoami(api) == "alice"
        (tmp_path / "token").write_text(bob)
        assert await library_whoami(api) == "bob"


async def test_a_derived_client_lends_only_its_token(client, alice):
    async def token():
        return alice, 3600

    async with library.ApiClient(await client.derive(token=token).lend_configuration()) as api:
        assert await library_whoami(api) == "alice"
