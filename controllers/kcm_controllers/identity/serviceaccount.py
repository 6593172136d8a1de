"""Keeps an account named `default` in every active namespace."""

from kcm_controllers.identity.namespaced import create_unless_doomed
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta

_ACCOUNT = "default"


class ServiceAccountController(Controller[Namespace]):
    def __init__(self) -> None:
        lost_accounts = Watch(
            ServiceAccount,
            lambda account, _: [account.namespace],
            when=lambda _, new: new is None,
        )
        super().__init__(Namespace, name="service-account-controller", watches=[lost_accounts])

    async def reconcile(self, namespace: Namespace, ctx: Context) -> None:
        exists = f"{namespace.name}/{_ACCOUNT}" in ctx.caches[ServiceAccount]
        if exists or namespace.status.phase != "Active":
            return
        account = ServiceAccount(metadata=ObjectMeta(name=_ACCOUNT, namespace=namespace.name))
        await create_unless_doomed(ctx, account)
