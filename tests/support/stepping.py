"""State machines whose rules decide when the event loop gets a turn and when time passes."""

import asyncio

from hypothesis import HealthCheck, settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test


class _ManualLoop(asyncio.SelectorEventLoop):
    now = 0.0

    def time(self):
        return self.now


class LoopMachine(RuleBasedStateMachine):
    """Rules run as if within one turn of `loop`, so that any two can race."""

    def __init__(self):
        super().__init__()
        self.loop = _ManualLoop()
        self._errors = []
        self.loop.set_exception_handler(lambda loop, context: self._errors.append(context))
        asyncio._set_running_loop(self.loop)

    def turn(self, count=1):
        asyncio._set_running_loop(None)
        for _ in range(count):
            self.loop.stop()
            self.loop.run_forever()
        asyncio._set_running_loop(self.loop)
        assert not self._errors, self._errors

    def settle(self):
        """Give turns until nothing is left to do at this time."""
        self.turn()
        for _ in range(10_000):
            if not self.loop._ready:
                return
            self.turn()
        raise AssertionError("the loop never comes to rest")

    def teardown(self):
        try:
            for task in asyncio.all_tasks(self.loop):
                task.cancel()
            self.settle()
        finally:
            asyncio._set_running_loop(None)
            self.loop.close()

    @classmethod
    def check(cls, examples, steps):
        run_state_machine_as_test(
            cls,
            settings=settings(
                max_examples=examples,
                stateful_step_count=steps,
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
