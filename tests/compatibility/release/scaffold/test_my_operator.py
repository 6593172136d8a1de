from pyinformer.api import find_condition
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import eventually

from my_operator import Greeting, GreetingSpec, manager


async def test_a_greeting_is_written_and_repaired(kube_client, kube_namespace, kube_run_manager):
    await kube_run_manager(manager, rbac=True)
    metadata = ObjectMeta(name="hello", namespace=kube_namespace)
    await kube_client.create(Greeting(metadata=metadata, spec=GreetingSpec(whom="world")))

    async def written():
        config_map = await kube_client.get(ConfigMap, "hello", namespace=kube_namespace)
        assert config_map.data == {"text": "Hello, world!"}
        greeting = await kube_client.get(Greeting, "hello", namespace=kube_namespace)
        assert find_condition(greeting.status.conditions, "Ready")

    await eventually(written)
    await kube_client.delete(ConfigMap, "hello", namespace=kube_namespace)
    await eventually(written)
