"""Children in another namespace than their owner's, or in none."""

import asyncio
import json

import pytest

from commands import finish
from objects import config_map
from pyinformer import Finalizer, Manager, Owned, field_changed, load_yaml
from pyinformer.api.apps.v1 import ControllerRevision, Deployment
from pyinformer.api.core.v1 import ConfigMap, Namespace, Service, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole, ClusterRoleBinding, RoleBinding
from pyinformer.client import NotFound
from pyinformer.runtime import AlreadyOwned, CacheFilter, Permission
from pyinformer.testing import reconcile_once
from pyinformer.testing.accounts import service_account
from waiting import eventually

MARK = "pyinformer/owner"
OWNS = [Owned(ClusterRole, anywhere=True), Owned(ConfigMap, anywhere=True)]


@pytest.fixture
async def elsewhere(client, namespace):
    return (await client.create(Namespace(metadata=ObjectMeta(name=f"{namespace}-b")))).name


@pytest.fixture
def find(client):
    async def find(kind, name, namespace=None):
        try:
            return await client.get(kind, name, namespace=namespace)
        except NotFound:
            return None

    return find


@pytest.fixture
def gone(find):
    async def is_gone(*where):
        return await find(*where) is None

    return lambda *where: eventually(lambda: is_gone(*where))


def role(name, **metadata):
    return ClusterRole(metadata=ObjectMeta(name=name, **metadata))


def installer(kind, elsewhere, **options):
    """A red widget has a ClusterRole and two ConfigMaps, and any other only the ConfigMaps."""
    manager = Manager("test")
    manager.owned = {}

    @manager.controller(kind, owns=OWNS, **options)
    async def reconcile(widget, ctx):
        manager.owned[widget.key] = {each.key for each in ctx.caches.owned(ConfigMap, widget)}
        children = [config_map("far", elsewhere).replace(data={"a": "1"}), config_map("near", None)]
        children += [role(widget.namespace)] if widget.spec.colour == "red" else []
        await ctx.apply_all(children, owner=widget)

    return manager


async def test_such_a_child_is_repaired_and_pruned_and_goes_with_its_owner(
    client, kind, create_widget, namespace, elsewhere, find, gone, mode
):
    manager = installer(kind, elsewhere, when=field_changed("spec.colour"))
    widget = await create_widget()
    async with manager.running(client):
        both = {f"{elsewhere}/far", f"{namespace}/near"}
        await eventually(lambda: manager.owned.get(widget.key) == both)
        first = await eventually(lambda: find(ClusterRole, namespace))
        assert not first.owner_refs
        assert (await find(ConfigMap, "near", namespace)).controller_ref.uid == widget.uid

        await client.delete(ClusterRole, namespace)
        assert (await eventually(lambda: find(ClusterRole, namespace))).uid != first.uid
        await client.patch(ConfigMap, "far", {"data": {"a": "2"}}, namespace=elsewhere)

        async def is_repaired():
            return (await find(ConfigMap, "far", elsewhere)).data == {"a": "1"}

        await eventually(is_repaired)
        await client.patch(kind, "w", {"spec": {"colour": "blue"}}, namespace=namespace)
        await gone(ClusterRole, namespace)
        await client.delete(kind, "w", namespace=namespace)
        await gone(kind, "w", namespace)
    assert await find(ConfigMap, "far", elsewhere) is None


@pytest.mark.parametrize("how", ["Background", "Orphan", "Orphan, already collected"])
async def test_a_deletion_during_downtime(
    client, kind, create_widget, namespace, elsewhere, find, how
):
    await create_widget()
    async with installer(kind, elsewhere).running(client):
        await eventually(lambda: find(ClusterRole, namespace))
    await client.delete(kind, "w", namespace=namespace, propagation=how.partition(",")[0])
    if how.endswith("collected"):  # These are the garbage collector's two steps.
        (witness,) = await client.list(ControllerRevision, namespace=namespace)
        await client.replace(witness.merge({"metadata": {"ownerReferences": None}}))
        widget = await find(kind, "w", namespace)
        kept = [name for name in widget.metadata.finalizers if name != "orphan"]
        await client.replace(widget.merge({"metadata": {"finalizers": kept}}))

    async def is_released():
        widget = await find(kind, "w", namespace)
        return widget is None or set(widget.metadata.finalizers) == {"orphan"}

    async with installer(kind, elsewhere).running(client):
        await eventually(is_released)
    left = [await find(ClusterRole, namespace), await find(ConfigMap, "far", elsewhere)]
    if how == "Background":
        assert left == [None, None]
    else:
        assert [MARK in each.metadata.annotations for each in left] == [False, False]


async def test_a_child_that_a_lagging_watch_has_not_brought_goes_too(
    client, proxy, proxied, kind, create_widget, namespace, find, gone
):
    manager = Manager("test", hold_timeout=0.05)

    @manager.controller(kind, owns=OWNS)
    async def reconcile(widget, ctx):
        await ctx.apply(role(namespace), owner=widget)

    async with manager.running(proxied):
        await manager.wait_for_sync()
        proxy.pause_watches("clusterroles")
        await create_widget()
        await eventually(lambda: find(ClusterRole, namespace))
        await client.delete(kind, "w", namespace=namespace)
        await gone(kind, "w", namespace)
    assert await find(ClusterRole, namespace) is None


async def test_in_another_cluster_the_errors_advise_nothing_that_cannot_help(
    client, kind, create_widget, namespace
):
    manager, errors = Manager("test"), []

    @manager.controller(kind, owns=OWNS)
    async def reconcile(widget, ctx):
        for theirs in ctx.clusters.values():
            for verb, child in (theirs.apply, role(namespace)), (theirs.apply_all, []):
                with pytest.raises((ValueError, LookupError)) as caught:
                    await verb(child, owner=widget)
                errors.append(str(caught.value))

    await create_widget()
    async with manager.cluster("edge", client, timeout=60), manager.running(client):
        await eventually(lambda: len(errors) >= 2)
    assert all("ctx.clusters" in error and "owns=" not in error for error in errors)


async def test_a_mark_that_the_manager_did_not_give_deletes_nothing(
    client, kind, create_widget, namespace, elsewhere, find, gone
):
    widget, manager, done = await create_widget(), Manager("test"), asyncio.Event()

    def forged(name):
        where = {"group": kind.resource_type.group, "kind": "Widget", "namespace": namespace}
        mark = where | {"name": "w", "uid": widget.uid, "child": f"ConfigMap./{elsewhere}/{name}"}
        return config_map(name, elsewhere).merge(
            {"metadata": {"annotations": {MARK: json.dumps(mark)}}}
        )

    @manager.controller(kind, owns=OWNS)
    async def reconcile(widget, ctx):
        await ctx.apply_all([config_map("ours", elsewhere)], owner=widget)
        await ctx.apply(config_map("shared", elsewhere))
        await ctx.apply(forged("passed-on"))  # Its annotations might come from a tenant's spec.
        done.set()

    async with manager.running(client):
        await done.wait()
        ours = await find(ConfigMap, "ours", elsewhere)
        marks = ours.metadata.annotations
        assert json.loads(marks[MARK]) == json.loads(forged("ours").metadata.annotations[MARK])
        copy = config_map("copy", elsewhere).merge({"metadata": {"annotations": marks}})
        await client.apply(copy, field_manager="test/widget/children")
        await client.create(forged("created"))
        await client.apply(forged("applied"), field_manager="tenant")
        await client.apply(forged("shared"), field_manager="tenant", force=True)
        await client.delete(kind, "w", namespace=namespace)
        await gone(kind, "w", namespace)
    left = {each.name for each in await client.list(ConfigMap, namespace=elsewhere)}
    assert left == {"shared", "passed-on", "copy", "created", "applied"}


@pytest.mark.parametrize("verb", ["apply", "create_if_absent"])
async def test_a_taken_name_is_refused_and_only_a_free_object_is_adopted(
    client, kind, create_widget, namespace, elsewhere, find, gone, verb
):
    manager, outcomes = Manager("test"), {}
    names = {"new": f"{namespace}-new", "free": f"{namespace}-free"}

    @manager.controller(kind, owns=OWNS)
    async def reconcile(widget, ctx):
        results = []
        for which, adopt in ("new", False), ("free", False), ("free", True):
            try:
                await getattr(ctx, verb)(role(names[which]), owner=widget, adopt=adopt)
                results.append("taken")
            except AlreadyOwned:
                results.append("refused")
        outcomes.setdefault(widget.key, results)

    await client.create(role(names["free"], labels={"made-by": "hand"}))
    async with manager.running(client):
        mine = await create_widget()
        assert await eventually(lambda: outcomes.get(mine.key)) == ["taken", "refused", "taken"]
        namesake = await client.create(
            kind(metadata=ObjectMeta(name="w", namespace=elsewhere), spec={})
        )
        assert await eventually(lambda: outcomes.get(namesake.key)) == ["refused"] * 3
        await client.delete(kind, "w", namespace=elsewhere)
        await gone(kind, "w", elsewhere)
        assert (await find(ClusterRole, names["free"])).metadata.labels == {"made-by": "hand"}
        await client.delete(kind, "w", namespace=namespace)
        await gone(kind, "w", namespace)
    assert [await find(ClusterRole, name) for name in names.values()] == [None, None]


async def test_the_program_s_clean_up_comes_first(
    client, kind, create_widget, namespace, find, gone
):
    manager, seen = Manager("test", namespace=namespace), []

    async def clean_up(widget, ctx):
        seen.append(await find(ClusterRole, namespace) is not None)
        await ctx.apply(role(f"{namespace}-last"), owner=widget)
        if len(seen) == 1:
            ctx.requeue_after(0)

    @manager.controller(kind, owns=OWNS, finalizer=Finalizer("example.com/mine", clean_up))
    async def reconcile(widget, ctx):
        await ctx.apply(role(namespace), owner=widget)

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: find(ClusterRole, namespace))
        await client.delete(kind, "w", namespace=namespace)
        await gone(kind, "w", namespace)
    assert seen == [True, True]
    assert [await find(ClusterRole, namespace + end) for end in ("", "-last")] == [None, None]


async def test_one_controller_leaves_the_children_that_another_s_clean_up_needs(
    client, kind, create_widget, namespace, elsewhere, find, gone
):
    manager, may_end = Manager("test"), asyncio.Event()

    async def clean_up(widget, ctx):
        await may_end.wait()

    @manager.controller(kind, name="quick", owns=OWNS)
    async def quick(widget, ctx):
        await ctx.apply(config_map("quick", elsewhere), owner=widget)

    @manager.controller(kind, name="slow", owns=OWNS, finalizer=Finalizer("a.example/b", clean_up))
    async def slow(widget, ctx):
        await ctx.create_if_absent(config_map("created", elsewhere), owner=widget)
        await ctx.apply_all([config_map("applied", elsewhere)], owner=widget)

    async def names():
        return {each.name for each in await client.list(ConfigMap, namespace=elsewhere)}

    async def quick_has_ended():
        finalizers = (await find(kind, "w", namespace)).metadata.finalizers
        return not any("quick" in name for name in finalizers)

    await create_widget()
    async with manager.running(client):
        for name in "quick", "applied":
            await eventually(lambda name=name: find(ConfigMap, name, elsewhere))
        await client.delete(kind, "w", namespace=namespace)
        await eventually(quick_has_ended)
        left = await names()
        may_end.set()
        await gone(kind, "w", namespace)
    assert left == {"created", "applied"}
    assert await names() == set()


async def test_the_children_of_a_controller_s_earlier_name_go_too(
    client, kind, create_widget, namespace, elsewhere, find
):
    widget = await create_widget()
    await reconcile_once(client, installer(kind, elsewhere, name="old"), widget)

    async def clean_up(widget, ctx): ...

    old = (await find(kind, "w", namespace)).metadata.finalizers
    manager = Manager("test")
    finalizer = Finalizer("a.example/b", clean_up, formerly=old)
    manager.controller(kind, owns=OWNS, finalizer=finalizer)(clean_up)
    await reconcile_once(client, manager, widget)
    await client.delete(kind, "w", namespace=namespace)
    await reconcile_once(client, manager, widget)
    assert [await find(kind, "w", namespace), await find(ClusterRole, namespace)] == [None, None]


async def test_a_child_that_could_not_be_followed_is_refused(
    client, kind, create_widget, namespace, elsewhere
):
    caches = [CacheFilter(ClusterRole, selector="ours", field_selector="metadata.name!=hidden")]
    manager, errors = Manager("test", namespace=namespace, caches=caches), []

    @manager.controller(kind, owns=[*OWNS, Service])
    async def reconcile(widget, ctx):
        near = await ctx.apply(config_map("near", namespace), owner=widget)
        for child, owner in [
            (Service(metadata=ObjectMeta(name="s", namespace=elsewhere)), widget),
            (config_map("far", elsewhere), widget),
            (role(namespace), widget),
            (role(namespace, labels={"ours": ""}), near),
            (role("hidden", labels={"ours": ""}), widget),
        ]:
            with pytest.raises(ValueError, match=r"\w") as caught:
                await ctx.apply(child, owner=owner)
            errors.append(str(caught.value))

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: len(errors) >= 5)
    hints = ["Owned(Service, anywhere=True)", "namespaces", "CacheFilter", "being reconciled"]
    hints += ["CacheFilter"]
    assert all(hint in error for hint, error in zip(hints, errors, strict=False)), errors


RBAC = """
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  annotations:
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
{{- range list "ClusterRoleBinding" "RoleBinding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $.Values.elsewhere }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: default, namespace: {{ $.Release.Namespace }}}
{{- end }}
"""


async def test_a_chart_is_installed_and_removed_under_the_generated_rbac(
    client, kind, create_widget, namespace, elsewhere, find, gone, helm_program, tmp_path
):
    """The chart is the one that `helm create` writes, with a ClusterRole and its bindings."""
    assert (await finish(helm_program, "create", tmp_path / "app")).code == 0
    await asyncio.to_thread((tmp_path / "app/templates/rbac.yaml").write_text, RBAC)
    flags = f"--namespace={namespace}", f"--set=elsewhere={elsewhere}", "--skip-tests"
    rendered = await finish(helm_program, "template", namespace, tmp_path / "app", *flags)
    objects, applied = load_yaml(rendered.out), []
    anywhere = [
        Owned(each, anywhere=True) for each in (ClusterRole, ClusterRoleBinding, RoleBinding)
    ]
    manager = Manager(
        "chart", crds=[kind], permissions=[Permission(ClusterRole, ["escalate", "bind"])]
    )

    @manager.controller(kind, owns=[Deployment, Service, ServiceAccount, *anywhere])
    async def reconcile(widget, ctx):
        applied[:] = await ctx.apply_all(objects, owner=widget)

    await create_widget()
    async with service_account(manager, client, f"-{namespace}") as own, manager.running(own):
        await eventually(lambda: applied)
        far = [each for each in applied if not each.owner_refs]
        assert len(applied) == 6
        assert {type(each) for each in far} == {each.kind for each in anywhere}
        await client.delete(kind, "w", namespace=namespace)
        await gone(kind, "w", namespace)
    assert [await find(type(each), each.name, each.namespace) for each in far] == [None] * 3
