"""Token Secrets, the root CA, and aggregated ClusterRoles."""

import asyncio
from datetime import UTC, datetime

import jwt
import pytest

from accounts import token_secret, who_is
from objects import pod
from own_loop import run_on_own_loop
from pyinformer.api.core.v1 import ConfigMap, Secret, ServiceAccount
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.testing import eventually
from sandbox import becomes, stays

CONTROLLERS = [
    "serviceaccount",
    "serviceaccount-token",
    "root-ca-cert-publisher",
    "clusterrole-aggregation",
]
LAST_USED = "kubernetes.io/legacy-token-last-used"
INVALID_SINCE = "kubernetes.io/legacy-token-invalid-since"


@pytest.fixture(scope="module")
def bundle(plane, tmp_path_factory):
    file = tmp_path_factory.mktemp("ca") / "bundle.crt"
    file.write_bytes(b"# ours\r\n" + plane.ca_file.read_bytes().replace(b"\n", b"\r\n"))
    return file


@pytest.fixture(scope="module")
def flags(bundle, rsa_key_file):
    return [f"--root-ca-file={bundle}", f"--service-account-private-key-file={rsa_key_file}"]


@pytest.fixture(scope="module")
def manager(managers, pytestconfig, flags):
    return run_on_own_loop(
        managers.switch_to(pytestconfig.getoption("manager"), CONTROLLERS, flags)
    )


def account(name, *secrets):
    references = [{"name": secret} for secret in secrets]
    return ServiceAccount.from_dict({"metadata": {"name": name}, "secrets": references})


async def filled(ns, secret):
    async def read():
        found = await ns.get(secret)
        return found if "namespace" in found.data else None

    return await eventually(read)


async def secret_names(ns):
    return {secret.name for secret in await ns.list(Secret)}


async def test_a_token_secret_is_filled_in_and_the_server_takes_it(ns, plane, bundle):
    robot = await ns.create(account("robot"))
    secret = await filled(ns, await ns.create(token_secret("t", "robot", extra=b"kept")))
    token = secret.data["token"].decode()
    assert (
        await who_is(plane, {"token": token})
    ).username == f"system:serviceaccount:{ns.name}:robot"
    assert {**secret.data, "token": None} == {
        "ca.crt": bundle.read_bytes(),
        "namespace": ns.name.encode(),
        "token": None,
        "extra": b"kept",
    }
    assert secret.metadata.annotations["kubernetes.io/service-account.uid"] == robot.uid
    assert jwt.get_unverified_header(token).keys() == {"alg", "kid"}
    assert jwt.decode(token, options={"verify_signature": False}) == {
        "iss": "kubernetes/serviceaccount",
        "kubernetes.io/serviceaccount/namespace": ns.name,
        "kubernetes.io/serviceaccount/secret.name": "t",
        "kubernetes.io/serviceaccount/service-account.name": "robot",
        "kubernetes.io/serviceaccount/service-account.uid": robot.uid,
        "sub": f"system:serviceaccount:{ns.name}:robot",
    }

    await ns.patch(secret, data={"ca.crt": b"old", "namespace": None})
    assert (await filled(ns, secret)).data == secret.data


async def test_a_token_does_not_outlive_its_account_or_pass_to_another(ns):
    robot = await ns.create(account("robot", "dropped", "other"))
    await ns.create(token_secret("opaque", "absent").replace(type="Opaque"))
    await ns.create(token_secret("no-account", "absent"))
    await ns.create(token_secret("former", "robot", uid="an-earlier-robot"))
    for name in "dropped", "kept":
        await filled(ns, await ns.create(token_secret(name, "robot")))
    await becomes(lambda: secret_names(ns), {"opaque", "dropped", "kept"})

    async def references():
        return [reference.name for reference in (await ns.get(robot)).secrets]

    await ns.client.delete(Secret, "dropped", namespace=ns.name)
    await becomes(references, ["other"])
    await ns.delete(robot)
    await becomes(lambda: secret_names(ns), {"opaque"})


async def test_the_root_ca_is_published_and_repaired(ns, bundle):
    async def published():
        return [
            (each.name, each.data, list(each.metadata.annotations))
            for each in await ns.list(ConfigMap)
        ]

    data = {"ca.crt": bundle.read_bytes().decode()}
    expected = [("kube-root-ca.crt", data, ["kubernetes.io/description"])]
    await becomes(published, expected)
    (made,) = await ns.list(ConfigMap)
    for damage in {"data": {"ca.crt": "x", "extra": "y"}}, {"metadata": {"annotations": None}}:
        await ns.patch(made, **damage)
        await becomes(published, expected)
    await ns.delete(made)
    await becomes(published, expected)
    description = (await ns.annotations(made))["kubernetes.io/description"]
    assert (len(description), description[:20]) == (229, "Contains a CA bundle")


async def test_roles_are_aggregated_in_order_and_lose_what_is_no_longer_selected(client, namespace):
    def rule(resource):
        return {"apiGroups": [""], "resources": [resource], "verbs": ["get"]}

    def create(name, label, resources=(), *selects):
        manifest = {
            "metadata": {"name": f"{namespace}-{name}", "labels": {namespace: label}},
            "rules": [rule(resource) for resource in resources],
        }
        if selects:
            selectors = [{"matchLabels": {namespace: each}} for each in selects]
            manifest["aggregationRule"] = {"clusterRoleSelectors": selectors}
        return client.create(ClusterRole.from_dict(manifest))

    async def resources(role):
        return [each.resources[0] for each in (await client.get(ClusterRole, role.name)).rules]

    await create("b", "x", ["pods", "nodes"])
    first = await create("a", "x", ["secrets", "pods"])
    await create("c", "y", ["events"])
    await create("d", "z", ["services"])
    whole = await create("whole", "x", ["forged"], "y", "x")
    await becomes(lambda: resources(whole), ["events", "secrets", "pods", "nodes"])
    managed = (
        await client.get(ClusterRole, whole.name, managed_fields=True)
    ).metadata.managed_fields
    assert (managed[0].manager, managed[0].operation) == (
        "clusterrole-aggregation-controller",
        "Apply",
    )
    await client.patch(ClusterRole, first.name, {"metadata": {"labels": None}})
    await becomes(lambda: resources(whole), ["events", "pods", "nodes"])
    for name in "bc":
        await client.delete(ClusterRole, f"{namespace}-{name}")
    await becomes(lambda: resources(whole), [])


async def test_only_generated_tokens_that_nothing_uses_are_cleaned_up(ns, managers, pytestconfig):
    old, today = "2020-01-01", str(datetime.now(UTC).date())
    labels = {
        "unused": {},
        "used-long-ago": {LAST_USED: old},
        "used-today": {LAST_USED: "2999-01-01"},
        "unreadable": {LAST_USED: "yesterday"},
        "invalid-long-ago": {INVALID_SINCE: old},
        "invalid-lately": {INVALID_SINCE: "2999-01-01"},
        "mounted": {INVALID_SINCE: old},
        "in-env": {INVALID_SINCE: old},
    }
    await ns.create(account("robot", *labels))
    labels["by-hand"] = {INVALID_SINCE: old}
    for name, each in labels.items():
        await filled(ns, await ns.create(token_secret(name, "robot", each)))
    user = pod("user", volumes=[{"name": "v", "secret": {"secretName": "mounted"}}])
    container = {"name": "c", "image": "i", "envFrom": [{"secretRef": {"name": "in-env"}}]}
    await ns.create(user.merge({"spec": {"initContainers": [container]}}))

    async def found():
        return {secret.name: dict(secret.metadata.labels) for secret in await ns.list(Secret)}

    # The Secrets must be older than the period, and their times are in whole seconds.
    await stays(found, labels, 1.1)
    tracking = "kube-apiserver-legacy-service-account-token-tracking"
    await ns.client.patch(ConfigMap, tracking, {"data": {"since": old}}, namespace="kube-system")
    del labels["invalid-long-ago"]
    labels["unused"][INVALID_SINCE] = labels["used-long-ago"][INVALID_SINCE] = today
    async with managers.another(
        pytestconfig.getoption("manager"),
        ["legacy-service-account-token-cleaner"],
        ["--legacy-service-account-token-clean-up-period=1s"],
    ):
        await becomes(found, labels)


async def test_the_other_manager_finds_nothing_to_change(
    ns, managers, pytestconfig, flags, manager
):
    secret = await filled(ns, await ns.create(token_secret("t", "default")))
    await eventually(lambda: ns.list(ConfigMap))

    async def versions():
        kinds = ConfigMap, Secret, ClusterRole
        lists = await asyncio.gather(*(ns.client.list(kind, namespace=ns.name) for kind in kinds))
        return {each.uid: each.resource_version for found in lists for each in found}

    before = await versions()
    assert secret.uid in before
    other = "kcm" if pytestconfig.getoption("manager") == "go" else "go"
    async with managers.another(other, CONTROLLERS, flags) as process:
        started = "started with" if other == "kcm" else "Caches are synced"
        await eventually(lambda: process.log.read_text().count(started) >= len(CONTROLLERS), 60)
        await stays(versions, before)
