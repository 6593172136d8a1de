"""Nothing is deleted by a spec that has changed, also where the generation does not show that."""

from contextlib import suppress

import pytest

from objects import config_map
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap, PodTemplate, Secret
from pyinformer.runtime import Deferred
from pyinformer.testing import reconcile_once

LABEL = {"metadata": {"labels": {"a": ""}}}
TEMPLATE = {"spec": {"containers": [{"name": "app", "image": "app"}]}}
OWNERS = {
    "no generation": (Secret(), {"data": {"a": "MQ=="}}),
    "a generation": (PodTemplate(template=TEMPLATE), {"template": {"spec": {"hostname": "a"}}}),
}


@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("is_changed", [True, False], ids=["changed", "only labelled"])
@pytest.mark.parametrize("way", ["pruned", "recreated"])
async def test_a_change_that_the_reconcile_s_own_patch_brings_back(
    client, namespace, owner, is_changed, way
):
    obj, change = OWNERS[owner]
    obj = await client.create(obj.merge({"metadata": {"name": "o", "namespace": namespace}}))
    manager, made = Manager("test", namespace=namespace), []

    @manager.controller(type(obj), owns=[ConfigMap])
    async def reconcile(obj, ctx):
        if made and is_changed:
            await client.patch(type(obj), "o", change, namespace=namespace)
        if made:
            await ctx.client.patch(type(obj), "o", LABEL, namespace=namespace)
        child = config_map("c", None, a=str(len(made))).replace(immutable=True)
        children = [] if made and way == "pruned" else [child]
        made.extend(await ctx.apply_all(children, owner=obj, recreate=True))

    await reconcile_once(client, manager, obj)
    with suppress(Deferred):
        await reconcile_once(client, manager, obj)
    left = [each.uid for each in await client.list(ConfigMap, namespace=namespace)]
    assert (made[0].uid in left) == is_changed
