"""The entry point."""

import gc
import logging
import signal
import sys
from functools import partial
from pathlib import Path


def main() -> int:
    try:
        return _run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _run() -> int:
    # Collections would take a tenth of the imports' time. `run_command` turns them on again.
    gc.set_threshold(0)
    # The imports take long enough for a Ctrl-C to land in them.
    from kcm import command_line, logs, wiring
    from pyinformer.cli import run_command

    settings = command_line.parse(sys.argv[1:], Path(sys.argv[0]).name)
    options = settings.options
    usual = logging.WARNING if settings.is_dev else logging.INFO
    needs_no_hint = settings.is_dev or options.use_service_account_credentials or options.shadow
    logs.configure(
        logging.DEBUG if options.v >= 4 else usual,
        as_json=options.logging_format == "json",
        hint_at_accounts=not needs_no_hint,
        shadow=options.shadow,
    )
    if not settings.is_dev:
        return run_command("kcm", partial(wiring.run, settings))
    from kcm import dev
    from pyinformer.testing import ControlPlaneError

    return run_command("kcm dev", partial(dev.run, settings), (ControlPlaneError,))
