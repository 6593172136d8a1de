import pytest

from pyinformer.api import Unstructured, content_hash
from pyinformer.api.core.v1 import ConfigMap, Secret


async def test_a_secret_s_hash_follows_its_data_and_cannot_be_guessed(client, namespace):
    def secret(name):
        return Secret(metadata={"name": name, "namespace": namespace}, data={"a": b"hunter2"})

    stored, guess = await client.create(secret("a")), await client.create(secret("guess"))
    labelled = await client.replace(stored.merge({"metadata": {"labels": {"a": "b"}}}))
    schemaless = await client.get(Unstructured.of("v1", "Secret"), "a", namespace=namespace)
    assert content_hash(stored) == content_hash(labelled) == content_hash(schemaless)
    changed = await client.replace(labelled.replace(data={"a": b"hunter3"}))
    assert len({content_hash(each) for each in (stored, guess, changed)}) == 3
    with pytest.raises(ValueError, match="has no UID"):
        content_hash(secret("a"))


def test_hashes_never_change_since_pods_would_restart():
    assert content_hash(Secret(metadata={"uid": "1"}, data={"a": b"1"})) == "c9a1b000bea9b75e"
    config = ConfigMap(metadata={"uid": "1"}, data={"a": "1", "b": "2"})
    assert content_hash(config) == "31943294c6b61266"
