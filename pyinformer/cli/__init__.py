"""What the commands have in common."""

from pyinformer.cli.process import configure_logging, run_command

__all__ = ["configure_logging", "run_command"]
