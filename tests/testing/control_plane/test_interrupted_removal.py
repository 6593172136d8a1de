import anyio

from etcd import etcdctl
from objects import pod
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.testing import SimulatedNodes
from waiting import eventually


async def test_a_node_finishes_a_removal_that_the_server_broke_off(plane, client, namespace):
    """No request leads to this state, so it is written to etcd."""
    made = await client.create(pod("p", namespace, node_name="remover-1"))
    half_gone = {"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0}
    stored = made.merge({"metadata": {**half_gone, "resourceVersion": None}})
    put = etcdctl(plane, "put", f"/registry/pods/{namespace}/p")
    await anyio.run_process(put, input=stored.to_json())
    (stuck,) = await client.list(Pod, namespace=namespace)
    assert stuck.metadata.deletion_timestamp

    async def is_gone():
        return not await client.list(Pod, namespace=namespace)

    try:
        async with SimulatedNodes(client, 1, prefix="remover"):
            await eventually(is_gone)
    finally:
        await client.delete(Node, "remover-1")
