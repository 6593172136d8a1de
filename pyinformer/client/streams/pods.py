"""Which pod a stream goes to, and the container that kubectl chooses when none is named."""

from pyinformer.api import EMPTY, Model, Resource, ResourceType
from pyinformer.api.internal import viewed_as
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client.discovery import default_namespace
from pyinformer.client.errors import Forbidden
from pyinformer.client.http.transport import Transport
from pyinformer.client.paths import one_namespace, resource_path

PODS = ResourceType("", "v1", "Pod", "pods", namespaced=True)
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


def _default_container(pod: _Pod) -> str | None:
    """The annotation's container if the pod has it, else the first. None if it has no spec."""
    spec, wanted = pod.spec, pod.metadata.annotations.get(_ANNOTATION)
    every = (*spec.containers, *spec.init_containers, *spec.ephemeral_containers)
    names = [container.name for container in every]
    return wanted if wanted in names else next(iter(names), None)


class PodTarget:
    """A pod that is given as an object or by name."""

    def __init__(self, transport: Transport, pod: Resource | str, namespace: str | None) -> None:
        one_namespace(namespace)
        if not isinstance(pod, str):
            kind = pod.resource_type if isinstance(pod, Resource) else None
            if kind is None or (kind.group, kind.kind) != ("", "Pod"):
                given = kind.kind if kind else type(pod).__name__
                raise TypeError(f"expected a Pod or the name of one, not a {given}")
            if namespace and pod.namespace and namespace != pod.namespace:
                raise ValueError(f"the pod {pod.key} is not in the namespace {namespace!r}")
            namespace = pod.namespace or namespace
        self.transport = transport
        self.namespace = namespace or default_namespace(transport, PODS)
        self.name = pod if isinstance(pod, str) else pod.name
        self.path = resource_path(PODS, self.namespace, self.name)
        self._pod = pod

    async def default_container(self) -> str | None:
        pod = self._pod
        if not isinstance(pod, str) and (container := _default_container(viewed_as(_Pod, pod))):
            return container
        try:
            reply = await self.transport.request("GET", self.path)
        except Forbidden:
            return None  # The server then takes the only container, and refuses a pod with more.
        return _default_container(_Pod.from_json(reply))
