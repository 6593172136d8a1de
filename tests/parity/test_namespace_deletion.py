"""Deleting a namespace. Each pass is 5 s in coming, so the cases share their waits."""

import asyncio

from admission import denial, refusing
from owning import PATIENCE, Objects, broken_api, custom_kind
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount
from sandbox import Sandbox
from waiting import eventually
from workloads import HOLD, template

CONTROLLERS = ["serviceaccount", "namespace"]

FINE = {
    "NamespaceDeletionDiscoveryFailure": (
        "False",
        "ResourcesDiscovered",
        "All resources successfully discovered",
    ),
    "NamespaceDeletionGroupVersionParsingFailure": (
        "False",
        "ParsedGroupVersions",
        "All legacy kube types successfully parsed",
    ),
    "NamespaceDeletionContentFailure": (
        "False",
        "ContentDeleted",
        "All content successfully deleted, may be waiting on finalization",
    ),
    "NamespaceContentRemaining": ("False", "ContentRemoved", "All content successfully removed"),
    "NamespaceFinalizersRemaining": (
        "False",
        "ContentHasNoFinalizers",
        "All content-preserving finalizers finished",
    ),
}


class Doomed(Objects):
    @classmethod
    async def beside(cls, ns, suffix, **spec):
        self = cls(ns.client, f"{ns.name}-{suffix}")
        self.itself = await Objects(ns.client, "").make(self.namespace, kind=Namespace, spec=spec)
        await eventually(lambda: ns.client.list(ServiceAccount, namespace=self.namespace), 60)
        return self

    async def reports(self, **conditions):
        expected = list({**FINE, **conditions}.items())

        def matches(namespace):
            found = namespace.status.conditions
            return [(c.type, (c.status, c.reason, c.message)) for c in found] == expected

        await self.until(self.itself, matches)

    async def still_has_finalizers(self, *expected):
        assert (await self.current(self.itself)).spec.finalizers == expected


async def everything_goes(ns, widget):
    doomed = await Doomed.beside(ns, "all")
    content = [
        await doomed.make("a"),
        await doomed.make("a", kind=Secret),
        await doomed.make("a", kind=widget),
        await doomed.make("a", kind=Service, spec={"ports": [{"port": 80}]}),
        await doomed.make("a", kind=Pod, spec=template()["spec"]),
    ]
    await doomed.delete(doomed.itself)
    await doomed.go(doomed.itself)
    assert [await doomed.current(obj) for obj in content] == [None] * len(content)


async def pods_go_first(ns):
    doomed = await Doomed.beside(ns, "pods")
    spec = template(terminationGracePeriodSeconds=1)["spec"]
    pod = await doomed.make("p", kind=Pod, finalizers=[HOLD], spec=spec)
    secret = await doomed.make("s", kind=Secret)
    await doomed.delete(doomed.itself)

    await doomed.terminate(pod)
    await doomed.until(doomed.itself, lambda found: len(found.status.conditions) == 5)
    await doomed.are_untouched(secret)
    await doomed.edit(pod, finalizers=None)
    await doomed.go(secret, doomed.itself)


async def finalizers_are_reported_and_respected(ns, widget):
    doomed = await Doomed.beside(ns, "held")
    held = [
        await doomed.make("w", kind=widget, finalizers=[HOLD]),
        await doomed.make("a", finalizers=[HOLD, "example.com/also"]),
        await doomed.make("b", finalizers=[HOLD]),
    ]
    await doomed.delete(doomed.itself)

    await doomed.reports(
        NamespaceContentRemaining=(
            "True",
            "SomeResourcesRemain",
            "Some resources are remaining: configmaps. has 2 resource instances, "
            f"widgets.{widget.resource_type.group} has 1 resource instances",
        ),
        NamespaceFinalizersRemaining=(
            "True",
            "SomeFinalizersRemain",
            "Some content in the namespace has finalizers remaining: "
            f"example.com/also in 1 resource instances, {HOLD} in 3 resource instances",
        ),
    )
    await doomed.still_has_finalizers("kubernetes")
    for obj in held:
        await doomed.edit(obj, finalizers=None)
    await doomed.go(doomed.itself)


async def anothers_finalizer_stays(ns):
    doomed = await Doomed.beside(ns, "shared", finalizers=[HOLD])
    await doomed.delete(doomed.itself)

    await doomed.until(doomed.itself, lambda found: found.spec.finalizers == (HOLD,))
    await doomed.reports()
    last = await doomed.current(doomed.itself)
    await ns.client.replace(last.merge({"spec": {"finalizers": []}}), subresource="finalize")


async def a_refusal_is_reported(ns):
    doomed = await Doomed.beside(ns, "refused")
    kept, secret = await doomed.make("kept"), await doomed.make("s", kind=Secret)
    sandbox = Sandbox(ns.client, doomed.namespace, None, None)
    async with refusing(sandbox, "DELETE", ConfigMap, lambda: sandbox.delete(kept, dry_run=True)):
        await doomed.delete(doomed.itself)
        await doomed.reports(
            NamespaceDeletionContentFailure=(
                "True",
                "ContentDeletionFailed",
                "Failed to delete all resource types, 1 remaining: "
                f'configmaps "Unknown" is forbidden: {denial(sandbox)}',
            )
        )
        await doomed.go(secret)
        await doomed.still_has_finalizers("kubernetes")
    await doomed.go(doomed.itself)


async def test_a_deleted_namespace_is_emptied_and_no_other(ns, client):
    here = Objects(client, ns.name)
    async with custom_kind(client) as widget, asyncio.timeout(3 * PATIENCE):
        bystanders = [await here.make("a"), await here.make("a", kind=widget)]
        await asyncio.gather(
            everything_goes(ns, widget),
            pods_go_first(ns),
            finalizers_are_reported_and_respected(ns, widget),
            anothers_finalizer_stays(ns),
            a_refusal_is_reported(ns),
        )
        await here.are_untouched(*bystanders)


async def test_partial_discovery_empties_what_it_sees_and_keeps_the_finalizer(ns, client):
    doomed = await Doomed.beside(ns, "partial")
    content = await doomed.make("a")
    async with broken_api(client) as name:
        await doomed.delete(doomed.itself)
        await doomed.reports(
            NamespaceDeletionDiscoveryFailure=(
                "True",
                "DiscoveryFailed",
                "Discovery failed for some groups, 1 failing: unable to retrieve the complete "
                f"list of server APIs: {name}: stale GroupVersion discovery: {name}",
            )
        )
        await doomed.go(content)
        await asyncio.sleep(0.5)
        await doomed.still_has_finalizers("kubernetes")
    await doomed.go(doomed.itself)
