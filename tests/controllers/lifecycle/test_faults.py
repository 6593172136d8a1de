"""Discovery, the namespace controller and podgc, when caches lag or the server fails them."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

import pytest

from kcm_controllers.common.discovery import DiscoveredKinds
from kcm_controllers.lifecycle.namespace import NamespaceController
from kcm_controllers.lifecycle.podgc import PodGarbageCollector
from owning import Objects, asks, custom_kind, repeated
from pyinformer import Manager
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Binding, ConfigMap, Namespace, Node, Pod, Secret
from pyinformer.runtime import CacheFilter
from pyinformer.testing import hang, refuse
from replies import rewriting
from stale_caches import TERMINATING, list_ahead
from stranded_pods import (
    OUT_OF_SERVICE,
    is_forced_out,
    is_lost_with_its_node,
    pod_on,
    silent_node,
    with_status,
)
from waiting import eventually


@pytest.fixture
def here(client, namespace):
    return Objects(client, namespace)


@pytest.fixture
def running(namespace, proxied):
    @asynccontextmanager
    async def running(part):
        only_ours = CacheFilter(Namespace, field_selector={"metadata.name": namespace})
        manager = Manager("kcm", namespace=namespace, caches=[only_ours])
        manager.add(part)
        async with manager.running(proxied):
            await manager.wait_for_sync()
            yield

    return running


async def test_kinds_are_followed_until_they_are_known_to_be_gone(client, proxy, proxied):
    manager, followed, made = Manager("kcm", namespace="default"), {}, []

    @contextmanager
    def follow(kind, informer):
        followed[kind.group, kind.plural] = informer
        try:
            yield
        finally:
            del followed[kind.group, kind.plural]

    @manager.task()
    async def discover(ctx):
        made.append(DiscoveredKinds(ctx, ["list", "watch"], follow, ignored=[("", "secrets")]))
        await made[0].run()

    def stale(body):
        document = json.loads(body)
        for group in document["items"]:
            if group["metadata"]["name"] == "apps":
                group["versions"] = [{"version": "v1", "freshness": "Stale"}]
        return json.dumps(document).encode()

    proxy.intercept(asks("GET", "/apis"), refuse(503))
    async with manager.running(proxied):
        await eventually(lambda: ("apps", "deployments") in followed)
        assert not followed.keys() & {("", "secrets"), ("", "bindings")}
        proxy.intercept(asks("GET", "/apis"), rewriting(stale), None)
        async with custom_kind(client) as kind:
            widgets = kind.resource_type.group, "widgets"
            await eventually(lambda: widgets in followed, 20)
            informer = followed[widgets]
        await eventually(lambda: widgets not in followed, 60)
        assert informer.problem.endswith("stopped")
        assert ("apps", "deployments") in followed
        assert made[0].served("apps/v1", "Deployment").plural == "deployments"
    assert followed == {}


async def test_a_new_namespace_of_the_same_name_is_not_emptied(here, client, proxy, running):
    async def hold(proxy, request):
        await replaced.wait()
        return await proxy.forward(request)

    replaced, is_read = asyncio.Event(), asks("GET", f"namespaces/{here.namespace}")
    await client.delete(Namespace, here.namespace)
    proxy.intercept(is_read, hold)
    async with running(NamespaceController(grace=0)):
        proxy.pause_watches("namespaces")
        await eventually(lambda: any(map(is_read, proxy.requests)))
        old = await client.get(Namespace, here.namespace)
        await client.replace(old.merge({"spec": {"finalizers": []}}), subresource="finalize")
        await Objects(client, "").make(here.namespace, kind=Namespace)
        replaced.set()
    assert [request.path for request in proxy.requests if request.method != "GET"] == []
    assert not any(map(asks("GET", "/pods"), proxy.requests))


async def test_a_namespace_stays_while_anything_is_unknown(here, client, proxy, running):
    namespace = await client.get(Namespace, here.namespace)
    config, secret = await here.make("a"), await here.make("a", kind=Secret)
    await here.delete(namespace)

    async def is_failing(condition):
        def holds(found):
            current = find_condition(found.status.conditions, f"NamespaceDeletion{condition}")
            return current and current.status == "True" and found.spec.finalizers

        await here.until(namespace, holds)

    mend_discovery = proxy.intercept(asks("GET", "/apis"), refuse(503), None)
    mend_pods = proxy.intercept(asks("GET", "/pods"), refuse(500), None)
    mend_secrets = proxy.intercept(asks("GET", "/secrets"), refuse(500), None)
    proxy.intercept(asks("DELETE", "/configmaps"), refuse(405), None)
    async with running(NamespaceController(grace=0)):
        await is_failing("DiscoveryFailure")
        mend_discovery()
        await is_failing("ContentFailure")
        await here.go(config)
        await here.are_untouched(secret)
        mend_pods()
        await repeated(proxy, asks("GET", "/secrets"))
        await is_failing("ContentFailure")
        mend_secrets()
        await here.go(secret, namespace)
    assert await client.list(ConfigMap, namespace=here.namespace) == []


async def test_a_node_is_missing_only_when_the_server_says_so(here, client, proxy, running):
    mend = proxy.intercept(asks("GET", "nodes/gone"), refuse(500), None)
    lost = await pod_on(here, "gone", "lost", held=True, phase="Running")
    async with running(PodGarbageCollector(0, period=0.05, quarantine=0.2)):
        proxy.pause_watches("nodes")
        async with silent_node(client, here.namespace) as unseen:
            kept = await pod_on(here, unseen.name, "kept", phase="Running")
            await repeated(proxy, asks("GET", f"nodes/{unseen.name}"))
            await here.are_untouched(lost, kept)
            mend()
            await is_lost_with_its_node(here, lost)
            await repeated(proxy, asks("GET", f"nodes/{unseen.name}"), 3)
            await here.are_untouched(kept)
        await here.go(kept)
    assert sum(map(asks("DELETE", "pods/lost"), proxy.requests)) == 1


async def test_a_node_that_is_back_in_service_keeps_its_pods(here, client, proxy, running):
    async with (
        silent_node(client, here.namespace, taints=[OUT_OF_SERVICE]) as node,
        running(PodGarbageCollector(0, period=0.05)),
    ):
        proxy.pause_watches("nodes")
        await client.patch(Node, node.name, {"spec": {"taints": None}})
        pod = await pod_on(here, node.name, "p", phase="Running")
        await here.delete(pod)
        await repeated(proxy, asks("GET", f"nodes/{node.name}"))
        assert (await here.current(pod)).status.phase == "Running"


async def test_a_stale_pod_is_neither_failed_nor_taken_for_its_successor(here, proxy, running):
    mend = proxy.intercept(asks("GET", "nodes/gone"), refuse(500), None)
    finishing = await pod_on(here, "gone", "finishing", held=True, phase="Running")
    replaced = await pod_on(here, "gone", "replaced", phase="Succeeded")
    async with running(PodGarbageCollector(0, period=0.05, quarantine=0)):
        proxy.pause_watches("pods")
        finishing = await with_status(here, finishing, phase="Succeeded")
        await here.client.delete(Pod, replaced.name, namespace=here.namespace)
        successor = await pod_on(here, None, "replaced")
        mend()
        await is_forced_out(here, finishing, "Succeeded")
        await eventually(lambda: any(map(looks_up("replaced"), proxy.requests)))
        proxy.resume_watches("pods")
        await here.go(await pod_on(here, "gone", "last"))
        await here.are_untouched(successor)


def looks_up(name):
    return lambda request: request.query.get("fieldSelector") == f"metadata.name={name}"


async def test_podgc_spares_pods_that_have_ended_only_in_its_cache(here, client, proxy, running):
    async with silent_node(client, here.namespace, taints=[OUT_OF_SERVICE]) as node:
        evicted, deleted = [await pod_on(here, node.name, n, phase="Running") for n in ("a", "b")]
        unscheduled = await pod_on(here, None, "c")
        await pod_on(here, node.name, "kept", phase="Succeeded")
        future = {
            "a": {"status": {"phase": "Failed", "reason": "Evicted"}},
            "b": TERMINATING,
            "c": TERMINATING,
        }
        list_ahead(proxy, "pods", future)
        async with running(PodGarbageCollector(1, period=0.05)):
            for name in future:
                await eventually(lambda name=name: any(map(looks_up(name), proxy.requests)))
            proxy.resume_watches("pods")
            await here.go(await pod_on(here, node.name, "z", phase="Failed", reason="Evicted"))
        await here.are_untouched(evicted, deleted, unscheduled)


async def test_a_lost_connection_ends_the_trust_in_a_read_of_a_node(here, client, proxy, running):
    """The node is back after the failure, as after a restore of etcd."""
    pods = [await pod_on(here, here.namespace, name, phase="Running") for name in "ab"]
    held, is_back = [], asyncio.Event()

    async def hold(proxy, request):
        held.append(request)
        await is_back.wait()
        return await proxy.forward(request)

    proxy.intercept(asks("PATCH", "/status"), hold, None)
    async with running(PodGarbageCollector(0, period=0.05, quarantine=0)):
        proxy.pause_watches("nodes")
        await eventually(lambda: len(held) == 2)
        async with silent_node(client, here.namespace) as node:
            await repeated(proxy, asks("GET", f"nodes/{node.name}"))
            held[0].cut()
            await repeated(proxy, asks("GET", f"nodes/{node.name}"), 3)
            is_back.set()
            await repeated(proxy, asks("GET", f"nodes/{node.name}"), 3)
            await here.are_untouched(*pods)


async def test_a_read_of_a_node_that_hangs_holds_up_no_other_pod(here, client, proxy, running):
    async with silent_node(client, here.namespace, taints=[OUT_OF_SERVICE]) as node:
        proxy.intercept(is_read := asks("GET", f"nodes/{node.name}"), hang)
        await here.delete(await pod_on(here, node.name, "held-up", phase="Running"))
        async with running(PodGarbageCollector(0, period=0.05, quarantine=0)):
            await eventually(lambda: any(map(is_read, proxy.requests)))
            lost = await pod_on(here, "gone", "lost")
            await eventually(lambda: any(map(asks("DELETE", "pods/lost"), proxy.requests)), 20)
            await here.go(lost)


async def test_a_namespace_that_is_restored_in_mid_pass_keeps_the_rest(here, proxy, running):
    """The server shows it as terminating until its pods have been listed."""
    secret = await here.make("precious", kind=Secret)
    is_read = asks("GET", f"namespaces/{here.namespace}")

    def terminating(body):
        return Namespace.from_json(body).merge(TERMINATING).to_json()

    async def restored(proxy, request):
        restore()
        return await proxy.forward(request)

    list_ahead(proxy, "namespaces", {here.namespace: TERMINATING})
    restore = proxy.intercept(is_read, rewriting(terminating), None)
    proxy.intercept(asks("GET", "/pods"), restored)
    async with running(NamespaceController(grace=0)):
        await eventually(lambda: any(map(asks("GET", "/secrets"), proxy.requests)))
    # The manager's stop has waited for the end of the pass.
    assert [request.path for request in proxy.requests if request.method != "GET"] == []
    await here.are_untouched(secret)


async def test_a_namespace_that_changes_during_every_pass_goes(here, client, proxy, running):
    namespace = await client.get(Namespace, here.namespace)

    async def annotate_first(proxy, request):
        await here.edit(namespace, annotations={"seen": str(request.at)})
        return await proxy.forward(request)

    proxy.intercept(asks("GET", "/secrets"), annotate_first, None)
    proxy.intercept(asks("PUT", "/finalize"), annotate_first)
    await here.delete(namespace)
    async with running(NamespaceController(grace=0)):
        await here.go(namespace)
    assert sum(map(asks("GET", "/secrets"), proxy.requests)) == 1


async def test_a_pod_bound_to_an_impossible_name_does_not_stop_podgc(here, running, caplog):
    odd = await pod_on(here, None, "odd")
    binding = Binding.from_dict({"metadata": {"name": "odd"}, "target": {"name": "no/node"}})
    path = f"/api/v1/namespaces/{here.namespace}/pods/odd/binding"
    await here.client.request("POST", path, body=binding.to_json())
    assert (await here.current(odd)).spec.node_name == "no/node"
    async with running(PodGarbageCollector(0, period=0.05, quarantine=0)):
        await eventually(lambda: "cannot read the node no/node" in caplog.text)
        await here.go(await pod_on(here, "gone", "lost"))
    await here.client.delete(Pod, "odd", namespace=here.namespace, grace_period_seconds=0)


async def test_slow_deletes_run_at_once_and_an_out_of_service_node_does_not_wait_for_them(
    here, client, proxy, running
):
    def is_slow(request):
        return request.method == "DELETE" and "/pods/done-" in request.path

    proxy.intercept(is_slow, hang, None)
    for number in range(11):
        await pod_on(here, None, f"done-{number}", phase="Succeeded")
    async with running(PodGarbageCollector(1, period=0.05)):
        await eventually(lambda: sum(map(is_slow, proxy.requests)) == 10)
        async with silent_node(client, here.namespace, taints=[OUT_OF_SERVICE]) as node:
            pod = await pod_on(here, node.name, "orphaned", held=True, phase="Running")
            await here.delete(pod)
            await is_forced_out(here, pod)
        slow = [request.path for request in proxy.requests if is_slow(request)]
        assert len(slow) == len(set(slow))


@pytest.mark.parametrize("code", [403, 404, 409])
async def test_a_refused_status_does_not_keep_a_namespace(here, client, proxy, running, code):
    namespace = await client.get(Namespace, here.namespace)
    proxy.intercept(asks("PUT", "/status"), refuse(code), None)
    await here.delete(namespace)
    async with running(NamespaceController(grace=0)):
        await here.go(namespace)
