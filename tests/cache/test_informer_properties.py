import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from histories import History, stored, versions
from informing import FedInformer
from stepping import LoopMachine

names = st.sampled_from("abcd")
colours = st.sampled_from(["red", "green", "red green", ""])


def colours_of(obj):
    return obj.data["colours"].split()


class InformerMachine(LoopMachine):
    """`model` is the collection. While `connected`, its changes are fed as events."""

    def __init__(self):
        super().__init__()
        self.informer = FedInformer()
        self.task = self.loop.create_task(self.informer.run())
        self.model, self.version, self.connected = {}, 0, False
        self.states = {"": {}}
        self.handlers, self.removed, self.indexes = [History(self.informer)], [], []
        self.streams, self.holders = [], []

    def record(self, event, obj):
        self.states[str(self.version)] = versions(self.model.values())
        if self.connected:
            self.informer.feed(event, obj)

    @rule(name=names, colours=colours)
    def write(self, name, colours):
        self.version += 1
        old = self.model.get(name)
        uid = old.uid if old else f"uid-{self.version}"
        self.model[name] = stored(name, self.version, uid, colours=colours)
        self.record("MODIFIED" if old else "ADDED", self.model[name])

    @rule(name=names, again=st.booleans())
    def delete(self, name, again):
        if old := self.model.pop(name, None):
            self.version += 1
            self.record("DELETED", stored(name, self.version, old.uid, **old.data))
        if again:
            self.write(name, "red")

    @rule()
    def bookmark(self):
        self.version += 1
        self.record("BOOKMARK", stored("", self.version))

    @rule()
    def disconnect(self):
        self.connected = False

    @rule()
    def relist(self):
        self.states[str(self.version)] = versions(self.model.values())
        self.informer.feed_list(self.version, *self.model.values())
        self.connected = True

    @rule(resync=st.sampled_from([None, 1, 2]))
    def add_handler(self, resync):
        self.handlers.append(History(self.informer, resync=resync))

    @precondition(lambda self: len(self.handlers) > 1)
    @rule()
    def remove_handler(self):
        history = self.handlers.pop()
        self.informer.remove_handler(history.handler)
        self.removed.append((history, len(history.heard)))

    @rule()
    def add_index(self):
        self.indexes.append(f"index-{len(self.indexes)}")
        self.informer.add_index(self.indexes[-1], colours_of)

    @rule(capacity=st.sampled_from([1, 3, 100]))
    def open_stream(self, capacity):
        async def hold():
            async with self.informer.events(capacity) as stream:
                self.streams.append((stream, History(), capacity))
                await self.loop.create_future()

        self.holders.append(self.loop.create_task(hold()))

    @rule()
    def streams_take_one_change(self):
        async def take(stream, history):
            history.take(await anext(stream))

        for stream, history, _ in self.streams:
            if len(stream):
                self.loop.create_task(take(stream, history))
        self.turn(2)

    @rule(count=st.integers(1, 8), seconds=st.integers(0, 1))
    def turns(self, count, seconds):
        self.loop.now += seconds
        self.turn(count)

    @invariant()
    def the_store_is_the_collection_at_its_version(self):
        store = self.informer.store
        assert versions(store.list()) == self.states[store.resource_version]
        assert versions(store.list(namespace="ns")) == versions(store.list())
        for index in self.indexes:
            for colour in "red", "green":
                expected = [obj for obj in store.list() if colour in colours_of(obj)]
                assert versions(store.by_index(index, colour)) == versions(expected)
                assert (colour in store.index_values(index)) == bool(expected)

    @invariant()
    def streams_are_bounded(self):
        for stream, _, capacity in self.streams:
            assert len(stream) <= capacity + 2 * len("abcd")

    def teardown(self):
        try:
            if not self.connected:
                self.relist()
            self.settle()
            while any(len(stream) for stream, _, _ in self.streams):
                self.streams_take_one_change()
            assert not self.task.done()
            assert versions(self.informer.store.list()) == versions(self.model.values())
            for history in self.handlers + [history for _, history, _ in self.streams]:
                history.assert_equals(self.model.values())
            for history, count in self.removed:
                assert (len(history.heard), history.faults) == (count, [])
        finally:
            super().teardown()


@pytest.mark.parametrize("slice_seconds", [-1, 1e9], ids=["always pausing", "never pausing"])
def test_store_handlers_and_streams_follow_any_history(monkeypatch, slice_seconds):
    monkeypatch.setattr("pyinformer._async.pacing._SLICE_SECONDS", slice_seconds)
    InformerMachine.check(examples=120, steps=50)
