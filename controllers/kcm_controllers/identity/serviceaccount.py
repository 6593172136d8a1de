"""Keeps an account named `default` in every active namespace."""

from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Forbidden, NotFound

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
        try:
            await ctx.client.create(account)
        except (AlreadyExists, NotFound):
            pass
        except Forbidden as error:
            if not error.has_cause("NamespaceTerminating"):
                raise
