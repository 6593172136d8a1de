"""Replaying version-1.jsonl, which also pins the first format: every release must read it."""

import asyncio
import gzip
import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from objects import config_map
from pyinformer import Client, SharedInformerFactory
from pyinformer.api import Unstructured
from pyinformer.api.core.v1 import ConfigMap, Pod
from pyinformer.client import ApiError, Gone
from pyinformer.testing import Replay
from waiting import consistently, eventually


@pytest.fixture
def replaying(tmp_path):
    path = tmp_path / "recording"
    path.write_bytes(gzip.compress(Path(__file__).with_name("version-1.jsonl").read_bytes()))

    @asynccontextmanager
    async def start(**options):
        async with (
            Replay(path, **options) as replay,
            Client.connect(kubeconfig=replay.kubeconfig) as client,
        ):
            yield replay, client

    return start


def story_of(informer):
    story = []
    informer.add_handler(
        on_add=lambda obj: story.append(f"+{obj.name}"),
        on_update=lambda old, new: story.append(f"~{new.name}"),
        on_delete=lambda obj: story.append(f"-{obj.name}"),
    )
    return story


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "+a +b ~a +c -b"),
        ({"namespace": "two"}, "+b -b"),
        ({"selector": "colour=red"}, "+a -a +c"),
        ({"selector": "colour=blue"}, "+b +a -b"),
        ({"field_selector": "metadata.name=c"}, "+c"),
    ],
)
async def test_handlers_hear_what_a_server_would_tell_them(replaying, streaming, filters, expected):
    async with (
        replaying() as (replay, client),
        SharedInformerFactory(client, streaming=streaming, page_size=1) as informers,
    ):
        informer = informers.informer(ConfigMap, **filters)
        story = story_of(informer)
        replay.play()
        await informer.wait_for_version(replay.last_version(ConfigMap))
    assert " ".join(story) == expected


async def test_changes_wait_for_play_and_keep_their_pace_over_reconnects(replaying):
    async with (
        replaying(speed=1) as (replay, client),
        SharedInformerFactory(client, watch_timeout=1) as informers,
    ):
        story = story_of(informers.informer(ConfigMap))
        await informers.wait_for_sync()
        await consistently(lambda: story == ["+a", "+b"], 0.6)
        replay.play()
        await eventually(lambda: len(story) == 4)
        await consistently(lambda: story == ["+a", "+b", "~a", "+c"], 1.5)


async def test_a_custom_kind_is_found_through_discovery(replaying):
    widget = Unstructured.of("example.com/v1", "Widget")
    async with (
        replaying(speed=10_000) as (replay, client),
        SharedInformerFactory(client) as informers,
    ):
        replay.play()
        assert (await informers.informer(widget).wait_for("w", bool))["spec"] == {"size": 3}


async def test_kubectl_can_list_from_it(replaying, plane, tmp_path):
    async with replaying() as (replay, _):
        flags = [f"--kubeconfig={replay.kubeconfig}", f"--cache-dir={tmp_path}", "--chunk-size=1"]
        command = [plane.binary("kubectl"), *flags, "get", "configmaps", "-A", "-o", "json"]
        listed = json.loads(await asyncio.to_thread(subprocess.check_output, command))
    assert [item["metadata"]["name"] for item in listed["items"]] == ["a", "b"]


async def test_what_a_replay_cannot_do_is_refused(replaying):
    async with replaying() as (replay, client):
        with pytest.raises(ApiError, match="takes no writes"):
            await client.create(config_map("new"))
        for request in client.list(Pod), client.get(ConfigMap, "a", namespace="one"):
            with pytest.raises(ApiError, match="only lists and watches of the recorded kinds"):
                await request
        with pytest.raises(Gone):
            await client.watch(ConfigMap, resource_version="999").__aenter__()
        with pytest.raises(LookupError, match="has no v1 Pod"):
            replay.last_version(Pod)
