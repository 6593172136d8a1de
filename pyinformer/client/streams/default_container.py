"""The container that kubectl chooses for logs and exec when none is named."""

from pyinformer.api import EMPTY, Model, Resource
from pyinformer.api.internal import viewed_as
from pyinformer.api.meta.v1 import ObjectMeta

_ANNOTATION = "kubectl.kubernetes.io/default-container"


class _Container(Model):
    name: str = ""


class _Spec(Model):
    containers: tuple[_Container, ...] = EMPTY
    init_containers: tuple[_Container, ...] = EMPTY
    ephemeral_containers: tuple[_Container, ...] = EMPTY


class _Pod(Model):
    """This reads a pod of any class, and spares every client the import of `core.v1`."""

    metadata: ObjectMeta = EMPTY
    spec: _Spec = EMPTY


def default_container(obj: Resource) -> str | None:
    """The annotation's container if the pod has it, else the first. None if `obj` has no spec."""
    pod = viewed_as(_Pod, obj)
    spec, wanted = pod.spec, pod.metadata.annotations.get(_ANNOTATION)
    every = (*spec.containers, *spec.init_containers, *spec.ephemeral_containers)
    names = [container.name for container in every]
    return wanted if wanted in names else next(iter(names), None)
