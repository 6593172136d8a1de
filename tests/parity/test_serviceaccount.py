"""The `default` service account of each namespace."""

from pyinformer.api.core.v1 import Namespace, Secret, ServiceAccount
from sandbox import stays
from waiting import eventually


async def test_a_new_namespace_gets_a_bare_default_account(ns, manager):
    (account,) = await ns.list(ServiceAccount)

    assert account.name == "default"
    assert account.to_dict().keys() == {"apiVersion", "kind", "metadata"}
    assert not account.metadata.labels
    assert not account.metadata.annotations
    assert not account.metadata.owner_references
    await stays(lambda: ns.list(Secret), [])
    assert set(manager.writes(ns.name)) == {
        ("service-account-controller", "create", "serviceaccounts")
    }


async def test_a_deleted_account_is_made_again(ns):
    (first,) = await ns.list(ServiceAccount)
    await ns.delete(first)

    (second,) = await eventually(lambda: ns.list(ServiceAccount))
    assert second.name == "default"
    assert second.uid != first.uid


async def test_another_account_is_not_made_again(ns):
    default = await ns.list(ServiceAccount)
    other = await ns.create(ServiceAccount.from_dict({"metadata": {"name": "other"}}))
    await ns.delete(other)

    await stays(lambda: ns.list(ServiceAccount), default)


async def test_an_existing_account_is_never_edited(ns, client):
    (account,) = await ns.list(ServiceAccount)
    edited = await ns.patch(
        account, automountServiceAccountToken=False, imagePullSecrets=[{"name": "registry"}]
    )
    await client.patch(Namespace, ns.name, {"metadata": {"labels": {"look": "again"}}})

    await stays(lambda: ns.get(account), edited)


async def test_a_terminating_namespace_gets_no_account(ns):
    (account,) = await ns.list(ServiceAccount)
    await ns.start_terminating()
    await ns.delete(account)

    await stays(lambda: ns.list(ServiceAccount), [])
