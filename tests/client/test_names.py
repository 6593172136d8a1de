import pytest

from objects import config_map
from pyinformer.api import Unstructured
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import Role


@pytest.mark.parametrize("name", ["a/b", "../secrets/a", "..", ".", "a%2Fb", "%2e%2e", "", None])
async def test_a_name_that_is_not_one_segment_is_refused(proxy, proxied, namespace, name):
    for call in (
        proxied.get(ConfigMap, name, namespace=namespace),
        proxied.delete(ConfigMap, name, namespace=namespace),
        proxied.patch(ConfigMap, name, {}, namespace=namespace),
        proxied.replace(config_map(name, namespace)),
        proxied.apply(config_map(name, namespace), field_manager="m"),
        proxied.subresource(ConfigMap, name, "scale", namespace=namespace).get(Scale),
    ):
        with pytest.raises(ValueError, match="not a valid name"):
            await call
    assert proxy.requests == []


@pytest.mark.parametrize("text", ["a/b", "..", "%2F"])
async def test_so_is_any_other_part_of_the_path(proxy, proxied, text):
    for call in (
        proxied.list(ConfigMap, namespace=text),
        proxied.create(config_map("a", text)),
        proxied.delete_collection(ConfigMap, namespace=text),
        proxied.patch(ConfigMap, "a", {}, subresource=text),
        proxied.list(Unstructured.of(f"{text}/v1", "Widget")),
    ):
        with pytest.raises(ValueError, match="is not a valid"):
            await call
    assert proxy.requests == []


@pytest.mark.parametrize("name", ["a?watch=true", "a#b", "a b+c", "system:a@b", "a..b", "żółć;&="])
async def test_an_odd_name_stays_one_segment(client, namespace, name):
    plain = await client.create(Role(metadata=ObjectMeta(name="a", namespace=namespace)))
    odd = await client.create(Role(metadata=ObjectMeta(name=name, namespace=namespace)))
    assert await client.get(Role, name, namespace=namespace) == odd
    await client.delete(Role, name, namespace=namespace)
    assert await client.list(Role, namespace=namespace) == [plain]
