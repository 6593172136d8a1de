import asyncio
import subprocess
import sys

from pyinformer.cli.process import _handle_loop_error


async def test_only_late_data_on_a_closed_connection_goes_unreported(caplog):
    late = RuntimeError("unable to perform operation on <TCPTransport>; the handler is closed")
    for message, error in [
        ("Fatal error on SSL protocol", late),
        ("Fatal error on SSL protocol", RuntimeError("another")),
        ("Exception in callback", late),
    ]:
        _handle_loop_error(asyncio.get_running_loop(), {"message": message, "exception": error})
    assert caplog.messages == ["Fatal error on SSL protocol", "Exception in callback"]


QUIET_COMMAND = """
import asyncio, gc, sys, weakref
from pyinformer.cli import memory, run_command

class Knot:
    pass

async def main():
    knot, freed = Knot(), asyncio.Event()
    knot.itself = knot
    weakref.finalize(knot, freed.set)
    gc.collect()  # It is now in the oldest generation.
    del knot
    await freed.wait()

memory._INTERVAL, memory._MAX_CPU_SHARE = 0.01, 1
sys.exit(run_command("test", main))
"""


def test_a_quiet_command_still_frees_old_cycles():
    subprocess.run([sys.executable, "-c", QUIET_COMMAND], check=True, timeout=120)
