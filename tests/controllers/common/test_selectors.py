"""The index gives what a scan would, and looks at little else."""

import random

import pytest

from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.network.backends import SERVICES
from kcm_controllers.workloads.job.controller import UNFINISHED, adopters
from network_objects import backend, service
from pyinformer import Indexer
from pyinformer.api import Selector
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod, Service
from pyinformer.api.policy.v1 import PodDisruptionBudget
from workloads import with_metadata

BUDGETS = SelectorIndex(PodDisruptionBudget, lambda budget: budget.spec.selector)


class CountingStore(Indexer):
    handed_out = lookups = 0

    def _counted(self, found):
        self.lookups += 1
        self.handed_out += len(found)
        return found

    def list(self, *, namespace=None, selector=""):
        self._counted(super().list(namespace=namespace))
        return super().list(namespace=namespace, selector=selector)

    def by_index(self, name, value):
        return self._counted(super().by_index(name, value))

    def count_by_index(self, name, value):
        self.lookups += 1
        return super().count_by_index(name, value)


def caches_of(index, objects):
    caches = {declared.kind: CountingStore() for declared in index.indexes}
    for declared in index.indexes:
        caches[declared.kind].add_index(declared.name, declared.values)
    for obj in objects:
        caches[type(obj)].put(obj)
    return caches


def pod(name, labels, namespace="ns"):
    return Pod.from_dict({"metadata": {"name": name, "namespace": namespace, "labels": labels}})


def budget(name, selector, namespace="ns"):
    metadata = {"name": name, "namespace": namespace}
    return PodDisruptionBudget.from_dict({"metadata": metadata, "spec": {"selector": selector}})


def keys(objects):
    return sorted(obj.key for obj in objects)


@pytest.mark.parametrize(
    "labels",
    [
        lambda n: {"app": f"s{n}"},
        lambda n: {"a-shared": "x", "name": f"s{n}", "z-shared": "x"},
        lambda n: {f"key-{n}": "true", "a-shared": "x"},
    ],
    ids=["own value", "between shared labels", "own key"],
)
async def test_among_2000_services_only_the_right_objects_are_looked_at(labels):
    services = [service(f"s{n}", {"namespace": "ns"}, selector=labels(n)) for n in range(2000)]
    pods = [pod(f"s{n}-{i}", {**labels(n), "hash": "h"}) for n in range(2000) for i in range(2)]
    caches = caches_of(SERVICES, services + pods)
    for number, each in enumerate(services):
        assert await SERVICES.pods(each, caches) == pods[2 * number : 2 * number + 2]
        assert SERVICES.selecting(pods[2 * number], caches) == [each]
    assert (caches[Service].handed_out, caches[Pod].handed_out) == (2000, 4000)
    assert caches[Service].lookups <= 15 * 2000
    assert caches[Pod].lookups <= 5 * 2000


def test_an_orphan_is_tried_only_on_the_jobs_that_could_adopt_it():
    def job(name, label, *conditions):
        metadata, spec = {"name": name, "namespace": "ns"}, {"selector": {"matchLabels": label}}
        status = {"conditions": [{"type": each, "status": "True"} for each in conditions]}
        return Job.from_dict({"metadata": metadata, "spec": spec, "status": status})

    jobs = [job(f"j{n}", {"job": str(n)}) for n in range(200)]
    caches = caches_of(UNFINISHED, [*jobs, job("done", {"job": "7"}, "Complete")])
    assert adopters(pod("p", {"job": "7"}), caches) == ["ns/j7"]
    assert caches[Job].handed_out == 1


async def test_it_agrees_with_a_scan_while_objects_change(caplog):
    rng = random.Random(6)

    def labels(most):
        return {key: rng.choice("xyz") for key in rng.sample("abcde", rng.randint(0, most))}

    def expression():
        operator = rng.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = rng.sample("tuvwxyz", rng.randint(1, 7)) if operator.endswith("In") else []
        return {"key": rng.choice("abcde"), "operator": operator, "values": values}

    def selector():
        expressions = [expression() for _ in range(rng.randint(0, 4))]
        return {"matchLabels": labels(2), "matchExpressions": expressions}

    def selects(owner, candidate):
        return (
            owner.spec.selector is not None
            and owner.namespace == candidate.namespace
            and Selector(owner.spec.selector).matches(candidate.metadata.labels)
        )

    caches = caches_of(BUDGETS, [budget("none", None), budget("all", {})])
    for _ in range(4):
        for _ in range(60):
            place = str(rng.randrange(30)), rng.choice(["ns", "other"])
            caches[Pod].put(pod(place[0], labels(5), place[1]))
            caches[PodDisruptionBudget].put(budget(place[0], selector(), place[1]))
        pods, budgets = caches[Pod].list(), caches[PodDisruptionBudget].list()
        pairs = sorted((b.key, p.key) for b in budgets for p in pods if selects(b, p))
        assert len(pairs) > 50
        found = [(b.key, p.key) for b in budgets for p in await BUDGETS.pods(b, caches)]
        assert sorted(found) == pairs
        assert sorted((b.key, p.key) for p in pods for b in BUDGETS.selecting(p, caches)) == pairs
    assert not caplog.records


async def test_a_selector_of_very_many_labels_is_filed_under_few():
    labels = {f"key-{n:04}": "x" for n in range(2000)}
    wide, member = budget("wide", {"matchLabels": labels}), pod("member", labels)
    assert len(list(BUDGETS.indexes[0].values(wide))) < 20
    caches = caches_of(BUDGETS, [wide, member])
    assert BUDGETS.selecting(member, caches) == [wide]
    caches[Pod].put(pod("other", {**labels, "key-1999": "y"}))
    assert await BUDGETS.pods(wide, caches) == [member]


async def test_a_pod_of_very_many_labels_is_filed_once_and_still_found():
    labels = {f"key-{n:04}": "x" for n in range(2000)}
    wide, narrow = pod("wide", labels), pod("narrow", {"key-0007": "x"})
    budgets = [budget(f"b{n}", {"matchLabels": {f"key-{n:04}": "x"}}) for n in range(100)]
    assert len(BUDGETS.indexes[1].values(wide)) == 1
    caches = caches_of(BUDGETS, [*budgets, wide, narrow, pod("wide", labels, "other")])
    assert len(BUDGETS.selecting(wide, caches)) == 100
    assert caches[PodDisruptionBudget].lookups < 5
    assert keys(await BUDGETS.pods(budgets[7], caches)) == ["ns/narrow", "ns/wide"]


@pytest.mark.parametrize(
    "terms",
    [
        [{"key": "a", "operator": "In", "values": [str(n) for n in range(5000)]}],
        [{"key": "a", "operator": "NotIn", "values": [f"x{n}"]} for n in range(5000)],
    ],
    ids=["values", "terms"],
)
async def test_a_large_selector_is_matched_in_the_reconcile_and_not_in_the_handler(terms):
    large, inside = budget("large", {"matchExpressions": terms}), pod("in", {"a": "4999"})
    outside = pod("out", {"a": "x4999"})
    assert len(list(BUDGETS.by_path.values(large))) == 2
    caches = caches_of(BUDGETS, [large, inside, outside])
    assert BUDGETS.keys(outside, caches) == ["ns/large"]
    assert await BUDGETS.pods(large, caches) == [inside]


def test_an_invalid_selector_harms_no_other(caplog):
    bad = budget("bad", {"matchExpressions": [{"key": "a", "operator": "Near"}]})
    caches = caches_of(BUDGETS, [bad, budget("good", {})])
    assert keys(BUDGETS.selecting(pod("p", {"a": "x"}), caches)) == ["ns/good"]
    assert "'Near' is not a selector operator" in caplog.text


async def test_services_without_a_selector_or_with_an_external_name_select_nothing():
    services = [service("bare", selector={}), service(type="ExternalName")]
    *services, web = [with_metadata(each, namespace="ns") for each in (*services, backend("web-1"))]
    caches = caches_of(SERVICES, [*services, web])
    assert SERVICES.selecting(web, caches) == []
    assert [await SERVICES.pods(each, caches) for each in services] == [[], []]
