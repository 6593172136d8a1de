"""The pods that are bound to a node."""

from pyinformer.api.core.v1 import Pod
from pyinformer.runtime import Caches, Index


def _node_name(pod: Pod) -> tuple[str, ...]:
    name = pod.spec.node_name
    return (name,) if name else ()


PODS_BY_NODE = Index(Pod, "residents", _node_name)


def pods_on(node_name: str, caches: Caches) -> list[Pod]:
    return caches[Pod].by_index(PODS_BY_NODE.name, node_name)
