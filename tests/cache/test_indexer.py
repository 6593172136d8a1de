import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from histories import stored
from pyinformer import Indexer
from pyinformer.api import Selector


def tags(obj):
    return obj.data["tags"].split()


def names(objects):
    return [obj.name for obj in objects]


@pytest.fixture
def indexer():
    indexer = Indexer()
    indexer.add_index("tags", tags)
    return indexer


def test_objects_are_found_by_key_namespace_and_labels(indexer):
    web = stored("web", 1, labels={"app": "web"}, tags="")
    assert indexer.put(web) is None
    indexer.put(stored("db", 2, tags=""))
    indexer.put(stored("far", 3, namespace="other", labels={"app": "web"}, tags=""))
    store = indexer.lister
    assert (store.get("ns/web"), store.get("web"), "ns/db" in store) == (web, None, True)
    assert (len(store), store.keys()) == (3, ["ns/web", "ns/db", "other/far"])
    assert names(store.list(namespace="ns")) == ["web", "db"]
    assert names(store.list(selector="app=web")) == ["web", "far"]
    assert names(store.list(namespace="other", selector={"app": "web"})) == ["far"]
    assert (indexer.delete("ns/web"), indexer.delete("ns/web")) == (web, None)
    assert not hasattr(store, "put")


def test_an_object_follows_its_index_values(indexer):
    for version, values in enumerate(["a", "a b", "b b", "", "c"]):
        obj = stored("x", version, tags=values)
        indexer.put(obj)
        assert set(indexer.index_values("tags")) == set(values.split())
        assert [indexer.count_by_index("tags", tag) for tag in "abc"] == [
            t in values for t in "abc"
        ]
        for value in "abc":
            assert indexer.by_index("tags", value) == ([obj] if value in values else [])


def test_short_lived_namespaces_leave_no_empty_bucket(indexer):
    for number in range(100):
        indexer.put(stored("x", number, namespace=f"ns-{number}", tags=f"tag-{number}"))
        indexer.delete(f"ns-{number}/x")
    assert indexer.index_values("tags") == []
    assert indexer._contents.namespaces == indexer._contents.indexes["tags"]._values_by_key == {}


@pytest.mark.parametrize("result", [lambda: 1 / 0, lambda: "abc", lambda: None, lambda: ["a", []]])
def test_a_failing_index_function_costs_only_that_entry(indexer, caplog, result):
    indexer.add_index("frail", lambda obj: result() if "bad" in tags(obj) else tags(obj))
    indexer.put(stored("x", 1, tags="a"))
    indexer.put(bad := stored("x", 2, tags="a bad"))
    assert (indexer.get("ns/x"), indexer.by_index("tags", "a")) == (bad, [bad])
    assert indexer.index_values("frail") == []
    assert "index 'frail' failed on <ConfigMap ns/x at 2>" in caplog.text
    indexer.put(good := stored("x", 3, tags="a"))
    assert indexer.by_index("frail", "a") == [good]


def test_an_impure_index_function_leaves_nothing_behind(indexer):
    indexer.add_index("impure", lambda obj: [object()])
    indexer.put(stored("x", 1, tags=""))
    indexer.put(stored("x", 2, tags=""))
    indexer.delete("ns/x")
    assert indexer.index_values("impure") == []


def test_a_late_index_covers_stored_objects_and_has_one_function(indexer):
    indexer.put(obj := stored("x", 1, tags="a"))
    indexer.add_index("late", tags)
    indexer.add_index("late", tags)
    assert indexer.by_index("late", "a") == [obj]
    with pytest.raises(ValueError, match="already exists"):
        indexer.add_index("late", lambda obj: [])
    with pytest.raises(LookupError, match="no index 'tag'; this store has 'tags', 'late'"):
        indexer.by_index("tag", "a")


def test_threads_see_store_and_indexes_agree_while_it_is_written(indexer):
    batches = [[stored(f"x{n}", 1, tags=tag) for n in range(20)] for tag in "ab"]
    enough = threading.Event()

    def write():
        while not enough.is_set():
            for batch in batches:
                for obj in batch:
                    indexer.put(obj)
                indexer.delete("ns/x0")
                indexer.put(batch[0])
            indexer.replace(batches[0])

    def read():
        seen = set()
        for count in range(1_000_000):
            for tag in "ab":
                found = indexer.lister.by_index("tags", tag)
                assert all(tags(obj) == [tag] for obj in found)
                seen.add(len(found))
            assert len(indexer.lister.list(namespace="ns")) in (19, 20)
            if count > 2000 and len(seen) > 5:
                return True
        return False

    indexer.replace(batches[0])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        writer, readers = pool.submit(write), [pool.submit(read) for _ in range(2)]
        try:
            assert all(reader.result() for reader in readers)
        finally:
            enough.set()
            sys.setswitchinterval(interval)
        writer.result()


def test_a_selector_finds_the_same_through_an_index_of_labels():
    indexer, choose = Indexer(), random.Random(1)
    labels = [f"l{number}" for number in range(12)]

    def any_object(name):
        given = {label: choose.choice("abcdefgh") for label in choose.sample(labels, 9)}
        return stored(name, 1, namespace=choose.choice(["ns", "other"]), labels=given)

    indexer.replace(any_object(str(number)) for number in range(400))
    for step in range(120):
        indexer.put(any_object(str(choose.randrange(400))))
        indexer.delete(choose.choice(indexer.keys()))
        if step == 60:
            indexer.replace([*indexer.list()[10:], any_object("new")])
        first, second = choose.sample(labels, 2)
        terms = [f"{first}=a", f"{second} in (a,b)", f"{second}!=c", f"!{second}", f"{first}=z"]
        selector, namespace = (
            Selector(",".join(choose.sample(terms, 2))),
            choose.choice([None, "ns"]),
        )
        scanned = {
            o for o in indexer.list(namespace=namespace) if selector.matches(o.metadata.labels)
        }
        found = indexer.list(namespace=namespace, selector=selector)
        assert (set(found), len(found)) == (scanned, len(scanned))
    with pytest.raises(LookupError, match="this store has none"):
        indexer.by_index("l0", "a")


def test_a_selector_is_tried_only_on_objects_with_its_label(monkeypatch):
    indexer, tried = Indexer(), []
    indexer.replace(stored(str(n), 1, labels={"tier": "web", "app": str(n)}) for n in range(500))
    monkeypatch.setattr(Selector, "matches", lambda _, labels: not tried.append(labels))
    assert names(indexer.list(selector="app=7,tier=web")) == ["7"]
    assert len(tried) == 1
