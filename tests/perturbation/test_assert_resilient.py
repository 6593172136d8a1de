import asyncio
import itertools

import pytest

from objects import config_map
from pyinformer import Client, Manager
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.testing import ControlPlane, assert_resilient
from tests.perturbation.operators import gadgets

OPERATOR = f"{gadgets.__package__}.faulty:only_goes_forward"


async def test_a_restore_finds_its_fault_and_leaves_the_plane_alone():
    async def needs_what_was_there(client, namespace):
        await client.get(ConfigMap, "earlier", namespace="default")
        await gadgets.create(client, namespace)

    async def keep_writing():
        for number in itertools.count():
            written.append(await client.create(config_map(f"c{number}", "default")))
            await asyncio.sleep(0.2)

    written, said = [], []
    async with (
        ControlPlane(scheduler=False) as plane,
        Client.connect(kubeconfig=plane.kubeconfig) as client,
    ):
        written.append(await client.create(config_map("earlier", "default")))
        namespaces = await client.list(Namespace)
        writer = asyncio.create_task(keep_writing())
        steps = [needs_what_was_there, gadgets.grow]
        with pytest.raises(AssertionError) as failure:
            await assert_resilient(
                plane, OPERATOR, steps, only="restore:2", patience=2, progress=said.append
            )
        assert writer.cancel()  # None of its requests has failed.
        await asyncio.wait([writer])
        assert all(map((await client.list(ConfigMap, namespace="default")).__contains__, written))
        assert await client.list(Namespace) == namespaces
        assert await client.list(CustomResourceDefinition) == []
    first, _, second = str(failure.value).splitlines()[:3]
    assert first.startswith("After step 2 (grow), etcd is restored to before it")
    assert second == '  ConfigMap gadget: data.size is "1", and calmly "2"'
    assert said[-2] == "1/1 restore:2 FAILED"
    assert str(failure.value).endswith(f"{said[-1]}.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"plane": "kubeconfig"}, "the first argument is a ControlPlane"),
        ({"operator": Manager("m")}, "give its name"),
        ({"operator": []}, "give its name"),
        ({"steps": []}, "a list of one or more"),
        ({"steps": gadgets.create}, "a list of one or more"),
        ({"steps": [gadgets.create, lambda client: None]}, "step 2 must be"),
        ({"budget": 0}, "at least 1"),
        ({"patience": 0}, "positive number"),
        ({"user": "ann"}, "user is for a command line"),
    ],
)
async def test_bad_arguments_are_refused_before_anything_starts(arguments, message):
    good = {"plane": ControlPlane(), "operator": OPERATOR, "steps": [gadgets.create]}
    with pytest.raises((TypeError, ValueError), match=message):
        await assert_resilient(**good | arguments)
