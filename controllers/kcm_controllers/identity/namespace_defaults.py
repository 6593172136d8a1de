"""The controllers that give each namespace its `default` account and `kube-root-ca.crt`."""

from collections.abc import Awaitable, Callable

from kcm_controllers.common.writes import namespace_is_terminating, unless_gone
from kcm_controllers.identity.sync_metrics import SyncMetrics
from pyinformer import Context, Controller, Watch
from pyinformer.api import Resource
from pyinformer.api.core.v1 import ConfigMap, Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Forbidden

_ACCOUNT = "default"

_CONFIG_MAP = "kube-root-ca.crt"
_ANNOTATION = "kubernetes.io/description"
# The text is the Go binary's, so that both managers write the same object.
_DESCRIPTION = (
    "Contains a CA bundle that can be used to verify the kube-apiserver when using internal "
    "endpoints such as the internal service IP or kubernetes.default.svc. No other usage is "
    "guaranteed across distributions of Kubernetes clusters."
)

_METRICS = SyncMetrics("root_ca_cert_publisher")


async def _create(ctx: Context, obj: Resource) -> None:
    """Creates the object, unless it already exists or its namespace is terminating or gone."""
    try:
        with unless_gone(obj):
            await ctx.client.create(obj)
    except AlreadyExists:
        pass
    except Forbidden as error:
        if not namespace_is_terminating(error):
            raise


class ServiceAccountController(Controller[Namespace]):
    """Keeps a ServiceAccount named `default` in every active namespace."""

    def __init__(self) -> None:
        deletions = Watch(
            ServiceAccount,
            lambda account, _: [account.namespace],
            when=lambda _, new: new is None,
        )
        super().__init__(Namespace, name="service-account-controller", watches=[deletions])

    async def reconcile(self, namespace: Namespace, ctx: Context) -> None:
        exists = f"{namespace.name}/{_ACCOUNT}" in ctx.caches[ServiceAccount]
        if exists or namespace.status.phase != "Active":
            return
        account = ServiceAccount(metadata=ObjectMeta(name=_ACCOUNT, namespace=namespace.name))
        await _create(ctx, account)


class RootCAPublisher(Controller[Namespace]):
    """Keeps the cluster's CA bundle in a ConfigMap in every active namespace."""

    def __init__(self, bundle: Callable[[], Awaitable[str]]) -> None:
        config_maps = Watch(
            ConfigMap, lambda each, _: [each.namespace] if each.name == _CONFIG_MAP else []
        )
        super().__init__(Namespace, name="root-ca-cert-publisher", watches=[config_maps])
        self._bundle = bundle

    async def reconcile(self, namespace: Namespace, ctx: Context) -> None:
        if namespace.status.phase != "Active":
            return
        with _METRICS.measured():
            await self._publish(namespace, ctx)

    async def _publish(self, namespace: Namespace, ctx: Context) -> None:
        data, described = {"ca.crt": await self._bundle()}, {_ANNOTATION: _DESCRIPTION}
        if (found := ctx.caches[ConfigMap].get(f"{namespace.name}/{_CONFIG_MAP}")) is None:
            metadata = ObjectMeta(name=_CONFIG_MAP, namespace=namespace.name, annotations=described)
            await _create(ctx, ConfigMap(metadata=metadata, data=data))
        elif found.data != data or not found.metadata.annotations.get(_ANNOTATION):
            repaired = found.merge({"metadata": {"annotations": described}})
            await ctx.client.replace(repaired.replace(data=data))
