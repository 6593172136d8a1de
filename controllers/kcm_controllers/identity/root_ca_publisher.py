"""Keeps the cluster's CA in a ConfigMap in every active namespace."""

from kcm_controllers.identity.namespaced import create_unless_doomed
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.meta.v1 import ObjectMeta

_NAME = "kube-root-ca.crt"
_ANNOTATION = "kubernetes.io/description"
# The Go binary's wording, so that the objects are the same whichever manager made them.
_DESCRIPTION = (
    "Contains a CA bundle that can be used to verify the kube-apiserver when using internal "
    "endpoints such as the internal service IP or kubernetes.default.svc. No other usage is "
    "guaranteed across distributions of Kubernetes clusters."
)


class RootCAPublisher(Controller[Namespace]):
    def __init__(self, bundle: str) -> None:
        ours = Watch(ConfigMap, lambda each, _: [each.namespace] if each.name == _NAME else [])
        super().__init__(Namespace, name="root-ca-cert-publisher", watches=[ours])
        self._data = {"ca.crt": bundle}

    async def reconcile(self, namespace: Namespace, ctx: Context) -> None:
        if namespace.status.phase != "Active":
            return
        described = {_ANNOTATION: _DESCRIPTION}
        if (found := ctx.caches[ConfigMap].get(f"{namespace.name}/{_NAME}")) is None:
            metadata = ObjectMeta(name=_NAME, namespace=namespace.name, annotations=described)
            await create_unless_doomed(ctx, ConfigMap(metadata=metadata, data=self._data))
        elif found.data != self._data or not found.metadata.annotations.get(_ANNOTATION):
            repaired = found.merge({"metadata": {"annotations": described}})
            await ctx.client.replace(repaired.replace(data=self._data))
