import asyncio

import pytest

from histories import History, stored
from objects import pod

pytestmark = pytest.mark.looptime


async def test_a_handler_hears_each_change_in_the_turn_of_its_arrival(fed):
    history, in_store = History(fed), []
    fed.add_handler(on_add=lambda obj: in_store.append(fed.store.get(obj.key) is obj))
    fed.feed_list(1)
    await asyncio.sleep(1)
    fed.feed("ADDED", stored("a", 2))
    assert (history.heard, in_store) == ([("add", "a")], [True])
    fed.feed("MODIFIED", stored("a", 3))
    fed.feed("DELETED", stored("a", 4))
    fed.feed("BOOKMARK", stored("", 9))
    assert history.heard == [("add", "a"), ("update", "a"), ("delete", "a")]
    assert (len(fed.store), fed.store.resource_version) == (0, "9")


async def test_a_late_handler_first_hears_of_what_exists(fed, short_slices):
    fed.feed_list(3, stored("a", 1), stored("b", 2), stored("c", 3))
    await fed.wait_for_sync()
    history = History(fed)
    await asyncio.sleep(0)
    fed.feed("DELETED", stored("c", 4))
    await asyncio.sleep(1)
    assert history.heard == [("add", "a"), ("add", "b"), ("add", "c"), ("delete", "c")]


async def test_on_initial_gets_the_first_list_but_not_a_relist(fed):
    early, late = [], []
    early_history = History(fed, on_initial=lambda obj: early.append(obj.name))
    fed.feed_list(1, stored("a", 1))
    fed.feed("ADDED", stored("b", 2))
    await asyncio.sleep(1)
    late_history = History(fed, on_initial=lambda obj: late.append(obj.name))
    await fed.wait_for_sync()
    fed.feed_list(3, stored("a", 1), stored("b", 2), stored("c", 3))
    await asyncio.sleep(1)
    assert (early, early_history.heard) == (["a"], [("add", "b"), ("add", "c")])
    assert (late, late_history.heard) == (["a", "b"], [("add", "c")])


async def test_a_handler_removed_inside_a_dispatch_hears_no_more(fed):
    heard = []

    def remove_both(obj):
        heard.append(obj.name)
        fed.remove_handler(first)
        fed.remove_handler(second.handler)

    first = fed.add_handler(on_add=remove_both)
    second, third = History(fed), History(fed)
    await asyncio.sleep(1)
    fed.feed_list(2, stored("a", 1), stored("b", 2))
    await fed.wait_for_sync()
    assert (heard, second.heard, len(third.heard)) == (["a"], [], 2)


async def test_a_handler_added_inside_a_dispatch_hears_everything_once(fed):
    added = []
    fed.add_handler(on_update=lambda old, new: added.append(History(fed)))
    fed.feed_list(1, stored("a", 1))
    await asyncio.sleep(1)
    fed.feed("MODIFIED", stored("a", 2), stored("a", 3))
    await asyncio.sleep(1)
    assert [history.assert_equals(fed.store.list()) for history in added] == [True, True]


async def test_each_handler_resyncs_at_its_own_pace_until_removed(fed):
    fed.feed_list(1, stored("a", 1))
    histories = [History(fed, resync=seconds) for seconds in (10, 25, None)]

    def resyncs():
        return [history.heard.count(("resync", "a")) for history in histories]

    await asyncio.sleep(55)
    assert resyncs() == [5, 2, 0]
    fed.remove_handler(histories[0].handler)
    await asyncio.sleep(50)
    assert resyncs() == [5, 4, 0]


@pytest.mark.parametrize("error", [ValueError, StopIteration, asyncio.CancelledError])
async def test_a_handler_that_raises_is_logged_and_harms_no_other(fed, caplog, error):
    def fail(obj):
        raise error

    fed.add_handler(on_add=fail)
    history = History(fed)
    fed.feed_list(1, stored("a", 1))
    await fed.wait_for_sync()
    fed.feed("ADDED", stored("b", 2))
    await asyncio.sleep(1)
    assert history.heard == [("add", "a"), ("add", "b")]
    assert caplog.text.count("a handler failed on <ConfigMap ns/") == 2


async def test_unusable_handlers_are_refused(fed):
    async def on_add(obj): ...

    with pytest.raises(TypeError, match="plain function"):
        fed.add_handler(on_add=on_add)
    with pytest.raises(ValueError, match="positive"):
        fed.add_handler(resync=0)


@pytest.fixture(params=["event", "relist"])
def change(request, fed):
    """Makes one object the new contents, in either of the two ways."""

    async def change(obj):
        if request.param == "event":
            fed.feed("MODIFIED", obj)
        else:
            fed.feed_list(obj.resource_version, obj)
        await asyncio.sleep(1)

    return change


async def test_a_name_with_a_new_uid_is_a_delete_and_an_add(fed, change):
    history = History(fed)
    fed.feed_list(1, stored("a", 1, uid="first"))
    await fed.wait_for_sync()
    await change(second := stored("a", 5, uid="second"))
    assert history.heard == [("add", "a"), ("delete", "a"), ("add", "a")]
    history.assert_equals([second])


async def test_an_unchanged_section_is_not_decoded_again(fed, change):
    def version(number, phase):
        metadata = {"uid": "u", "resourceVersion": str(number)}
        return pod("a").merge({"metadata": metadata, "status": {"phase": phase}})

    fed.feed_list(1, old := version(1, "Pending"))
    await fed.wait_for_sync()
    spec, status = old.spec, old.status
    await change(version(2, "Running"))
    new = fed.store.get("default/a")
    assert new.spec is spec
    assert (status.phase, new.status.phase) == ("Pending", "Running")


async def test_an_add_still_queued_when_a_relist_lacks_it_leaves_no_ghost(fed):
    history = History(fed)
    await asyncio.sleep(1)
    fed.feed_list(1)
    fed.feed("ADDED", stored("ghost", 2))
    fed.feed_list(3)
    assert len(fed._fifo) == 2  # The first list is being stored, and the add waits behind it.
    await asyncio.sleep(1)
    assert (history.heard, len(fed.store)) == ([("add", "ghost"), ("delete", "ghost")], 0)


async def test_a_relist_gives_the_loop_turns_and_swaps_the_store_at_once(fed, short_slices):
    fed.add_index("name", lambda obj: [obj.name])
    history = History(fed)
    fed.feed_list(1, *(stored(f"old-{n}", 1) for n in range(300)))
    await fed.wait_for_sync()
    fed.feed_list(2, *(stored(f"new-{n}", 2) for n in range(200)))
    sizes, heard = [], []
    while len(history.heard) < 800:
        await asyncio.sleep(0)
        sizes.append((len(fed.store), len(fed.store.index_values("name"))))
        heard.append(len(history.heard))
    assert set(sizes) == {(300, 300), (200, 200)}
    assert sizes.count((300, 300)) >= 200, "indexing gave no turns"
    assert set(heard) == set(range(300, 801)), "announcing gave no turns"


async def test_a_burst_of_events_gives_the_loop_turns(fed, short_slices):
    fed.feed_list(1)
    await asyncio.sleep(1)
    fed.feed("ADDED", *(stored(f"x{n}", n + 2) for n in range(100)))
    turns = 0
    while len(fed.store) < 100:
        await asyncio.sleep(0)
        turns += 1
    assert turns >= 99
