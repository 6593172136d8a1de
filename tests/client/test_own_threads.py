"""The client goes on working while a program has filled the loop's default pool."""

import pytest
from yarl import URL

from full_pool import full_pool
from identities import certificate_user, whoami
from informing import synced
from objects import config_map, pod
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import NotFound


async def test_requests_watches_and_websockets_reach_a_host_by_name(plane, kubeconfig, namespace):
    by_name = {"server": str(URL(plane.server).with_host("localhost"))}
    path = kubeconfig(certificate_user(plane, "root", ["system:masters"]), by_name)
    async with full_pool(), Client.connect(kubeconfig=path) as client:
        created = await client.create(config_map("a", namespace))
        async with synced(client, ConfigMap, namespace) as informer:
            assert informer.store.list() == [created]
        with pytest.raises(NotFound, match='pods "absent" not found'):
            await client.exec(pod("absent", namespace), ["true"])


async def test_a_plug_in_runs_again(kubeconfig, plugin, alice, bob):
    plugin.gives(token=alice, expirationTimestamp="2020-01-01T00:00:00Z")
    async with full_pool(), Client.connect(kubeconfig=kubeconfig(plugin.user())) as client:
        assert await whoami(client) == "alice"
        plugin.gives(token=bob)
        assert await whoami(client) == "bob"


@pytest.mark.usefixtures("frequent_rereads")
async def test_a_token_file_is_read_again(kubeconfig, tmp_path, alice, bob):
    (token := tmp_path / "token").write_text(alice)
    path = kubeconfig({"tokenFile": str(token)})
    async with full_pool(), Client.connect(kubeconfig=path) as client:
        assert await whoami(client) == "alice"
        token.write_text(bob)
        assert await whoami(client) == "bob"
