"""The entry point."""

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
    # The imports take long enough for a Ctrl-C to land in them.
    from kcm import flags, logs, wiring
    from pyinformer.cli import run_command

    settings = flags.parse(sys.argv[1:], Path(sys.argv[0]).name)
    usual = logging.INFO if settings.dev_nodes is None else logging.WARNING
    logs.configure(
        logging.DEBUG if settings.verbosity >= 4 else usual,
        as_json=settings.given.logging_format == "json",
        hint_at_accounts=settings.dev_nodes is None
        and not (settings.use_service_account_credentials or settings.shadow),
        shadow=settings.shadow,
    )
    if settings.dev_nodes is None:
        return run_command("kcm", partial(wiring.run, settings))
    from kcm import dev
    from pyinformer.testing import ControlPlaneError

    return run_command("kcm dev", partial(dev.run, settings), (ControlPlaneError,))
