"""A change of a child's immutable field, with and without `recreate=True`."""

from typing import Annotated

import pytest

from objects import backdate, fresh_group
from pyinformer import CustomResource, Manager, Model
from pyinformer.api import Rule, field, with_owner
from pyinformer.api.apps.v1 import Deployment, StatefulSet
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import ConfigMap, Namespace, PersistentVolumeClaim, Pod, Secret, Service
from pyinformer.api.rbac.v1 import RoleBinding
from pyinformer.client import Invalid
from pyinformer.runtime import AlreadyOwned, Deferred
from pyinformer.runtime.controller.children.recreating import with_digest
from pyinformer.testing import install_crds, reconcile_once

NAMED = {"name": "c"}


def pods(value):
    containers = [{"name": "app", "image": f"app:{value}"}]
    return {"metadata": {"labels": {"v": value}}, "spec": {"containers": containers}}


def job(value, restart="Never"):
    template = pods(value)
    template["spec"]["restartPolicy"] = restart
    return Job(metadata=NAMED, spec={"template": template})


def deployment(value):
    return Deployment(
        metadata=NAMED, spec={"selector": {"matchLabels": {"v": value}}, "template": pods(value)}
    )


def stateful_set(value, **more):
    spec = {"selector": {"matchLabels": {"v": "a"}}, "template": pods("a"), "serviceName": value}
    return StatefulSet(metadata=NAMED, spec=spec | more)


def service(value):
    return Service(
        metadata=NAMED,
        spec={"ports": [{"port": 80}]} | ({"clusterIP": "None"} if value == "b" else {}),
    )


def binding(value):
    return RoleBinding(
        metadata=NAMED,
        role_ref={"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": value},
    )


def frozen(value):
    return ConfigMap(metadata=NAMED, immutable=True, data={"k": value})


def secret(value):
    return Secret(metadata=NAMED, type=f"example.com/{value}")


def claim(value):
    size = {"requests": {"storage": "1Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": size, "storageClassName": value}
    return PersistentVolumeClaim(metadata=NAMED, spec=spec)


@pytest.fixture
async def apply(client, kind, create_widget):
    """Applies the child in one reconcile of a new manager, as after a restart."""
    widget = await create_widget()

    async def apply(child, *, in_set=False, before=None, reads=(), **options):
        manager, results = Manager("test", namespace=widget.namespace), []

        @manager.controller(kind, owns=[type(child)], reads=reads)
        async def reconcile(widget, ctx):
            if before:
                await before()
            if in_set:
                results.extend(await ctx.apply_all([child], owner=widget, **options))
            else:
                results.append(await ctx.apply(child, **{"owner": widget} | options))

        await reconcile_once(client, manager, widget)
        return results[0]

    return apply


@pytest.fixture
def stays(client):
    async def stays(child):
        live = await client.get(type(child), child.name, namespace=child.namespace)
        return live.uid == child.uid and not live.metadata.deletion_timestamp

    return stays


@pytest.mark.parametrize(
    ("build", "field"),
    [
        (job, "spec.template"),
        (deployment, "spec.selector"),
        (stateful_set, "spec.serviceName"),
        (service, "spec.clusterIP"),
        (binding, "roleRef"),
        (frozen, "data"),
        (secret, "type"),
    ],
)
async def test_a_child_is_replaced_only_when_asked(apply, stays, build, field):
    first = await apply(build("a"), recreate=True)
    assert (await apply(build("a"), recreate=True)).uid == first.uid
    with pytest.raises(Invalid, match=rf"cannot be changed at {field}.*; .*pass recreate=True"):
        await apply(build("b"))
    assert await stays(first)
    second = await apply(build("b"), recreate=True)
    assert second.uid != first.uid
    assert second.owner_refs == first.owner_refs
    assert (await apply(build("b"), recreate=True)).uid == second.uid


def pod(value):
    template = pods(value)
    template["spec"]["containers"][0]["workingDir"] = f"/{value}"
    return Pod(metadata=NAMED, spec=template["spec"])


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (stateful_set("a"), stateful_set("b", replicas=3), "serviceName"),
        (
            stateful_set("a", podManagementPolicy="Parallel"),
            stateful_set("a"),
            "podManagementPolicy",
        ),
        (claim("a"), claim("b"), "storageClassName"),
        (pod("a"), pod("b"), r"containers\[0\].workingDir"),
    ],
)
async def test_the_field_is_named_where_the_server_blames_the_whole_spec(apply, old, new, field):
    await apply(old)
    with pytest.raises(Invalid, match=rf"cannot be changed at spec.{field}; .*recreate=True"):
        await apply(new)


async def test_what_holds_data_is_never_replaced(apply, stays, client, namespace):
    templates = {"volumeClaimTemplates": [claim("a").to_dict()]}
    for child in claim("a"), stateful_set("a", **templates):
        with pytest.raises(ValueError, match="holds data"):
            await apply(child, recreate=True)
    token = {"data": {"token": "c2VjcmV0"}}
    for old, new in (
        (claim("a"), claim("b")),
        (stateful_set("a", **templates), stateful_set("b")),
        (secret("a"), secret("b")),
    ):
        first = await apply(old, in_set=True, recreate=True)
        if isinstance(old, Secret):
            await client.patch(Secret, "c", token, namespace=namespace)
        with pytest.raises(Invalid, match="it holds data"):
            await apply(new, in_set=True, recreate=True)
        assert await stays(first)


@pytest.mark.parametrize(
    ("writer", "content"),
    [("kubectl", {"string_data": {"pw": "x"}}), ("test/another", {"data": {"pw": b"x"}})],
)
async def test_a_key_that_the_controller_did_not_apply_is_data(
    apply, stays, client, namespace, writer, content
):
    first = await apply(secret("a").replace(string_data={"dropped": "", "kept": ""}))
    second = await apply(secret("b").replace(string_data={"kept": ""}), recreate=True)
    assert second.uid != first.uid
    theirs = Secret(metadata=NAMED | {"namespace": namespace}, **content)
    await client.apply(theirs, field_manager=writer)
    with pytest.raises(Invalid, match="it holds data"):
        await apply(secret("c"), recreate=True)
    assert await stays(second)


@pytest.mark.parametrize(
    "dependent", [claim("a"), stateful_set("a", volumeClaimTemplates=[claim("a").to_dict()])]
)
async def test_a_child_that_owns_data_is_not_replaced(apply, stays, client, dependent):
    first = await apply(deployment("a"))
    await client.create(with_owner(dependent, first, controller=False))
    with pytest.raises(Invalid, match=f"{type(dependent).__name__} .*/c would go with it"):
        await apply(deployment("b"), recreate=True, reads=[Namespace, type(dependent)])
    assert await stays(first)


async def test_an_ephemeral_volume_goes_with_its_pod(apply, client):
    first = await apply(pod("a"))
    await client.create(with_owner(claim("a").merge({"metadata": {"name": "c-tmp"}}), first))
    assert (await apply(pod("b"), recreate=True, reads=[PersistentVolumeClaim])).uid != first.uid


SIDECAR = [{"name": "sidecar", "image": "sidecar"}]
BALANCED = {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30_017}]}


@pytest.mark.parametrize(
    ("base", "old", "new"),
    [
        (pod("a"), {}, {"initContainers": SIDECAR}),
        (pod("a"), {}, {"schedulingGates": [{"name": "example.com/gate"}]}),
        (pod("a"), {"activeDeadlineSeconds": 5}, {"activeDeadlineSeconds": 50}),
        (job("a"), *({"completionMode": "Indexed", "completions": n} for n in (2, 3))),
        (service("a"), {"clusterIP": "None"}, {"type": "NodePort"}),
        (service("a"), *(BALANCED | {"loadBalancerClass": f"example.com/{v}"} for v in "ab")),
    ],
)
async def test_other_changes_that_only_a_new_object_can_have(apply, client, base, old, new):
    first = await apply(base.merge({"spec": old}))
    with pytest.raises(Invalid, match=r"cannot be changed at spec\.\w.*pass recreate=True"):
        await apply(base.merge({"spec": new}))
    second = await apply(base.merge({"spec": new}), recreate=True)
    assert second.uid != first.uid
    await client.delete(type(second), "c", namespace=second.namespace)  # This frees its node port.


async def test_a_body_that_no_service_can_have_is_not_blamed_on_a_change(apply):
    with pytest.raises(Invalid, match=r'^Service "c" is invalid'):
        await apply(service("b").merge({"spec": {"type": "NodePort"}}))


async def test_a_rule_without_a_message_makes_a_field_immutable(apply, client):
    class DiskSpec(Model):
        zone: Annotated[str, Rule("self == oldSelf")] = "a"
        size: Annotated[int, Rule("self >= oldSelf")] = 2

    class Disk(CustomResource[DiskSpec, None], group=fresh_group(), version="v1"): ...

    await install_crds(client, Disk)
    await backdate(client, f"disks.{Disk.resource_type.group}")
    first = await apply(Disk(metadata=NAMED, spec=DiskSpec(zone="a")))
    with pytest.raises(Invalid, match=r"^Disk.* is invalid"):
        await apply(Disk(metadata=NAMED, spec=DiskSpec(zone="a", size=1)), recreate=True)
    second = await apply(Disk(metadata=NAMED, spec=DiskSpec(zone="b")), recreate=True)
    assert second.uid != first.uid


async def test_nothing_is_deleted_in_doubt(apply, stays, client, kind, namespace):
    first = await apply(job("a"))
    with pytest.raises(Invalid, match="restartPolicy"):  # The new one could not be made.
        await apply(job("b", restart="Always"), recreate=True)
    with pytest.raises(ValueError, match="needs an owner"):
        await apply(
            job("b").merge({"metadata": {"namespace": namespace}}), recreate=True, owner=None
        )
    change = {"spec": {"colour": "blue"}}
    with pytest.raises(Deferred, match="has changed"):
        await apply(
            job("b"),
            recreate=True,
            before=lambda: client.patch(kind, "w", change, namespace=namespace),
        )
    await client.patch(Job, "c", {"metadata": {"ownerReferences": None}}, namespace=namespace)
    with pytest.raises(AlreadyOwned):
        await apply(job("b"), recreate=True)
    with pytest.raises(Invalid, match="only a child that the owner controls"):
        await apply(job("b"), recreate=True, adopt=True)
    assert await stays(first)


async def test_a_child_that_differs_from_its_own_body_is_not_replaced_for_ever(
    apply, stays, client, namespace
):
    """A mutating webhook would make each new one differ in the same way."""
    body = ConfigMap(metadata=NAMED, data={"k": "a"})
    first = await apply(body, recreate=True)
    await client.patch(ConfigMap, "c", {"data": {"k": "b"}, "immutable": True}, namespace=namespace)
    with pytest.raises(Invalid, match="cannot be changed at data"):
        await apply(body, recreate=True)
    assert await stays(first)


async def test_the_new_child_waits_until_the_old_has_gone(apply, client, namespace):
    first = await apply(job("a"))
    await client.patch(
        Job, "c", {"metadata": {"finalizers": ["example.com/f"]}}, namespace=namespace
    )
    for _ in range(2):
        with pytest.raises(Deferred, match="must go before"):
            await apply(job("b"), recreate=True)
    await client.patch(Job, "c", {"metadata": {"finalizers": None}}, namespace=namespace)
    assert (await apply(job("b"), recreate=True)).uid != first.uid


def test_no_digest_is_made_of_secret_values():
    class Login(Model):
        password: str = field(default="", secret=True)

    class Account(CustomResource[Login, None], group="example.com", version="v1"): ...

    account = Account(metadata={"name": "a"}, spec=Login(password="weak"))
    assert with_digest(account) == account
