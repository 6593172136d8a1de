import pytest

from objects import config_map
from pyinformer import Manager
from pyinformer.api.authentication.v1 import SelfSubjectReview
from pyinformer.api.core.v1 import ConfigMap, Pod, Secret, ServiceAccount
from pyinformer.api.rbac.v1 import ClusterRole, ClusterRoleBinding, Role, RoleBinding
from pyinformer.client import Forbidden
from pyinformer.runtime import Permission
from pyinformer.testing import eventually
from pyinformer.testing.accounts import service_account
from pyinformer.testing.logged_failures import logged_failures, missing_permission


async def test_exactly_the_generated_rbac_is_in_force_for_each_block(client, namespace):
    elsewhere = f"{namespace}-new"
    for allowed, refused in (Secret, Pod), (Pod, Secret), (Secret, Pod):
        permissions = [
            Permission(allowed, ["list"]),
            Permission(ConfigMap, ["list"], namespace=elsewhere),
        ]
        async with service_account(Manager(namespace, permissions=permissions), client) as own:
            await own.list(allowed, namespace=namespace)
            await own.list(ConfigMap, namespace=elsewhere)
            for kind in refused, ConfigMap:
                with pytest.raises(Forbidden):
                    await own.list(kind, namespace=namespace)
            user = (await own.create(SelfSubjectReview())).status.user_info.username
            assert user == f"system:serviceaccount:{namespace}-system:{namespace}"
    for kind in ServiceAccount, Role, RoleBinding, ClusterRole, ClusterRoleBinding:
        assert not await client.list(kind, selector={"app.kubernetes.io/name": namespace})


async def test_a_failing_wait_names_the_missing_permission_and_the_line(client, namespace):
    manager = Manager(namespace, namespace=namespace)

    @manager.controller(ConfigMap, max_retries=2)
    async def read_a_secret(config, ctx):
        await ctx.client.get(Secret, "tls", namespace=namespace)

    await client.create(config_map("c", namespace))
    with logged_failures() as failures:
        async with service_account(manager, client) as own, manager.running(own):
            await eventually(lambda: "giving up" in failures.report())
            with pytest.raises(AssertionError) as failed:
                await eventually(lambda: False, 0.01)
    _, heading, error, origin, advice, *_ = str(failed.value).splitlines()
    assert heading == "The managers' latest errors and warnings:"
    assert error.startswith(
        f'  configmap: {namespace}/c: reconcile failed, retrying: secrets "tls"'
    )
    assert error.endswith("(2 times)")
    assert origin.startswith(f"    Forbidden at {__file__}:")
    assert origin.endswith("in read_a_secret")
    assert advice == '    the RBAC lacks this: add Permission(Secret, ["get"]) to permissions='


@pytest.mark.parametrize(
    ("resource", "group", "advice"),
    [
        ("pods/eviction", "", 'Permission(Pod, ["create"], subresource="eviction")'),
        ("unheardofs", "example.com", 'Permission(<unheardofs>, ["create"])'),
    ],
)
def test_the_advice_for_a_refusal(resource, group, advice):
    refusal = f'cannot create resource "{resource}" in API group "{group}"'
    assert advice in missing_permission(f'User "system:serviceaccount:a:b" {refusal}')
    assert missing_permission(f'User "someone" {refusal}') is None
