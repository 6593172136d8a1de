"""The entry point."""

import logging
import signal
import sys
from functools import partial


def main() -> int:
    try:
        return _run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _run() -> int:
    # The imports take long enough for a Ctrl-C to land in them.
    from kcm import flags, wiring
    from pyinformer.cli import configure_logging, run_command

    settings = flags.parse(sys.argv[1:])
    usual = logging.INFO if settings.dev_nodes is None else logging.WARNING
    configure_logging(logging.DEBUG if settings.verbosity >= 4 else usual)
    if settings.dev_nodes is None:
        return run_command("kcm", partial(wiring.run, settings))
    from kcm import dev
    from pyinformer.testing import ControlPlaneError

    return run_command("kcm dev", partial(dev.run, settings), (ControlPlaneError,))
