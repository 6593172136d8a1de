import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from pyinformer.workqueue import Priority, RateLimitingQueue, ShutDown
from stepping import LoopMachine

keys = st.sampled_from("abc")
priorities = st.sampled_from(Priority)


class QueueMachine(LoopMachine):
    """`owed` holds the keys that were added and have not been handed out since."""

    def __init__(self):
        super().__init__()
        self.queue = RateLimitingQueue()
        self.owed, self.held, self.delayed = set(), set(), {}
        self.workers, self.faults = [], []
        self.draining = None

    async def work(self):
        try:
            key = await self.queue.get()
        except ShutDown:
            if self.draining is None or self.owed:
                self.faults.append(f"a worker was sent away while {self.owed} need one")
            return
        if key in self.held or key not in self.owed:
            self.faults.append(f"{key} was handed out; held {self.held}, owed {self.owed}")
        self.owed.discard(key)
        self.held.add(key)

    def waiting(self):
        return [worker for worker in self.workers if not worker.done()]

    @rule(key=keys, priority=priorities)
    def add(self, key, priority):
        self.queue.add(key, priority)
        if self.draining is None:
            self.owed.add(key)

    @rule(key=keys, delay=st.integers(1, 3), priority=priorities)
    def add_after(self, key, delay, priority):
        self.queue.add_after(key, delay, priority)
        if self.draining is None:
            due = self.loop.now + delay
            self.delayed[key] = min(due, self.delayed.get(key, due))

    @rule(count=st.integers(1, 3), start=st.booleans())
    def get(self, count, start):
        self.workers += [self.loop.create_task(self.work()) for _ in range(count)]
        self.turn(start)

    @precondition(lambda self: self.held)
    @rule(data=st.data())
    def done(self, data):
        key = data.draw(st.sampled_from(sorted(self.held)))
        self.held.remove(key)
        self.queue.done(key)

    @precondition(waiting)
    @rule(data=st.data())
    def cancel(self, data):
        waiting = self.waiting()
        waiting[data.draw(st.integers(0, len(waiting) - 1))].cancel()

    @precondition(lambda self: self.draining is None and len(self.workers) > 4)
    @rule()
    def shut_down(self):
        self.queue.shut_down()
        self.draining = self.loop.create_task(self.queue.drain())
        self.delayed.clear()

    @rule()
    def one_turn(self):
        self.turn()

    @rule()
    def a_second_passes(self):
        self.check_at_rest()
        self.loop.now += 1
        self.owed |= {key for key, due in self.delayed.items() if due <= self.loop.now}
        self.delayed = {key: due for key, due in self.delayed.items() if due > self.loop.now}
        self.check_at_rest()

    def check_at_rest(self):
        self.settle()
        assert not self.faults
        assert len(self.queue) == len(self.owed - self.held)
        assert not (len(self.queue) and self.waiting()), "a worker sleeps beside a ready key"
        if self.draining is not None:
            assert self.draining.done() == (not self.owed and not self.held)
            assert self.owed or not self.waiting()

    def teardown(self):
        try:
            for _ in range(4):
                self.get(3, start=True)
                self.a_second_passes()
                while self.held:
                    self.queue.done(self.held.pop())
            self.check_at_rest()
            assert not self.owed
        finally:
            super().teardown()


@pytest.mark.parametrize("slice_seconds", [-1, 1e9], ids=["always pausing", "never pausing"])
def test_no_key_is_lost_or_given_to_two_workers(monkeypatch, slice_seconds):
    monkeypatch.setattr("pyinformer._async.pacing._SLICE_SECONDS", slice_seconds)
    QueueMachine.check(examples=150, steps=40)
