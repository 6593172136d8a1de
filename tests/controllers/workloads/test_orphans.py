"""Orphans and owners find each other without trying everything in their namespace."""

from kcm_controllers.common.ownership import candidate_orphans, orphan_index, orphan_watch
from kcm_controllers.common.selectors import SelectorIndex
from pyinformer import Indexer
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import LabelSelector


def store(index, objects):
    found = Indexer()
    found.add_index(index.name, index.values)
    found.replace(objects)
    return found


def pod(name, labels, namespace="ns", **metadata):
    return Pod(metadata={"name": name, "namespace": namespace, "labels": labels, **metadata})


def test_an_owner_tries_only_the_orphans_with_its_rarest_label():
    pods = [pod(f"p{n}", {"tier": "web", "app": str(n)}) for n in range(100)]
    pods += [
        pod("elsewhere", {"app": "7"}, "other"),
        pod("owned", {"app": "7"}, ownerReferences=[{"uid": "u", "controller": True}]),
        pod("many-labels", {"app": "7"} | {f"k{n}": "" for n in range(50)}),
    ]
    orphans = store(orphan_index(Pod), pods)
    labels = {"tier": "web", "app": "7"}
    for selector in labels, LabelSelector(match_labels=labels):
        assert [p.name for p in candidate_orphans(orphans, "ns", selector)] == ["p7", "many-labels"]
    expressions = LabelSelector(match_expressions=[{"key": "app", "operator": "Exists"}])
    assert len(candidate_orphans(orphans, "ns", expressions)) == 101


def test_an_orphan_is_tried_only_on_the_owners_that_could_adopt_it():
    asked = []
    owners = SelectorIndex(ReplicaSet, lambda each: asked.append(each.name) or each.spec.selector)
    sets = [
        ReplicaSet(
            metadata={"name": n, "namespace": "ns"}, spec={"selector": {"matchLabels": {"app": n}}}
        )
        for n in map(str, range(100))
    ]
    caches = {ReplicaSet: store(owners.by_path, sets)}
    asked.clear()
    assert orphan_watch(Pod, owners).keys(pod("p", {"app": "7"}), caches) == ["ns/7"]
    assert set(asked) <= {"7"}
