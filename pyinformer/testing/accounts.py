"""Running a manager as its ServiceAccount, under the RBAC of its manifests and no more."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from pyinformer.api import Resource
from pyinformer.api.authentication.v1 import TokenRequest, TokenRequestSpec
from pyinformer.api.authorization.v1 import SelfSubjectRulesReview, SelfSubjectRulesReviewSpec
from pyinformer.api.core.v1 import Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole, ClusterRoleBinding, Role, RoleBinding
from pyinformer.client import AlreadyExists, Client, NotFound, Unauthorized
from pyinformer.runtime import Manager
from pyinformer.runtime.manifests import rbac
from pyinformer.runtime.manifests.installation import Installation, default_namespace
from pyinformer.testing.polling import eventually

_TOKEN_SECONDS = 24 * 3600


def installation_of(manager: Manager, suffix: str = "") -> Installation:
    name = manager.spec.dns_name
    return Installation(name + suffix, default_namespace(name))


@asynccontextmanager
async def service_account(
    manager: Manager, admin: Client, suffix: str = ""
) -> AsyncIterator[Client]:
    """A client of the manager's ServiceAccount, whose roles are in force for exactly the block.

    The namespaces that these need are created if they are missing, and stay. A `suffix` for
    the names keeps two managers of one name apart.
    """
    where = installation_of(manager, suffix)
    granted = list(rbac.roles(manager.spec, where))
    for namespace in {each.namespace for each in granted} - {""}:
        with suppress(AlreadyExists):
            await admin.create(Namespace(metadata=ObjectMeta(name=namespace)))
    with suppress(AlreadyExists):
        await admin.create(ServiceAccount(metadata=where.metadata()))
    client = admin.derive(user_agent=manager.name, token=partial(token_for, admin, where))
    # A run that was killed has left its roles, which may allow more.
    await _revoke(admin, client, where)
    try:
        for each in granted:
            await admin.create(each)
        await _await_rules(client, granted, in_force=True)
        yield client
    finally:
        await _revoke(admin, client, where)
        with suppress(NotFound):
            await admin.delete(ServiceAccount, where.name, namespace=where.namespace)


async def token_for(admin: Client, where: Installation) -> tuple[str, float]:
    tokens = admin.subresource(ServiceAccount, where.name, "token", namespace=where.namespace)
    request = TokenRequest(spec=TokenRequestSpec(expiration_seconds=_TOKEN_SECONDS))
    return (await tokens.create(request)).status.token, _TOKEN_SECONDS


async def _revoke(admin: Client, client: Client, where: Installation) -> None:
    """The roles go first, so that the end of their rules shows that the server has dropped them."""
    kinds: Sequence[type[Resource]] = ClusterRole, Role, ClusterRoleBinding, RoleBinding
    for kind in kinds:
        labelled = await admin.list(kind, selector=where.labels)
        ours = [each for each in labelled if each.name in rbac.role_names(where)]
        for each in ours:
            with suppress(NotFound):
                await admin.delete(kind, each.name, namespace=each.namespace or None)
        await _await_rules(client, ours, in_force=False)


async def _await_rules(client: Client, objects: Sequence[Resource], *, in_force: bool) -> None:
    """The authoriser reads roles from a cache, so it follows a write only after a moment."""

    async def authoriser_has_caught_up(role: Role | ClusterRole) -> bool:
        question = SelfSubjectRulesReviewSpec(namespace=role.namespace or "default")
        review = await client.create(SelfSubjectRulesReview(spec=question))
        allowed = [rule.to_dict() for rule in review.status.resource_rules]
        return in_force == all(rule.to_dict() in allowed for rule in role.rules)

    for role in objects:
        if isinstance(role, Role | ClusterRole):
            # The server may still have an earlier account of this name in its cache.
            await eventually(partial(authoriser_has_caught_up, role), ignoring=(Unauthorized,))
