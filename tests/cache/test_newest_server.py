"""What only the newest release's server does."""

import json

import pytest

from histories import History
from informing import agrees, synced
from objects import config_map
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client.http.gunzip import Gunzip
from releases import with_newest_server

pytestmark = with_newest_server


@pytest.mark.parametrize("disable_compression", [False, True])
async def test_changes_after_a_compressed_streaming_list_arrive_on_the_same_watch(
    plane, client, namespace, tmp_path, monkeypatch, disable_compression
):
    compressed, feed = [], Gunzip.feed
    monkeypatch.setattr(
        Gunzip, "feed", lambda self, data: compressed.append(data) or feed(self, data)
    )
    document = json.loads(plane.kubeconfig.read_text())
    document["clusters"][0]["cluster"]["disable-compression"] = disable_compression
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(document))
    await client.create(config_map("listed", namespace))
    async with (
        Client.connect(kubeconfig=kubeconfig) as watcher,
        synced(watcher, ConfigMap, namespace, watch_timeout=600) as informer,
    ):
        history = History(informer)
        for name in "abc":
            await client.create(config_map(name, namespace))
            await agrees(informer, client, history)
    members = b"".join(compressed).count(b"\x1f\x8b\x08")
    assert members == 0 if disable_compression else members >= 4
