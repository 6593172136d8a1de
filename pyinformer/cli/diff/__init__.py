"""`pyinformer diff`, which shows what an operator would do to a cluster, and writes nothing."""

from pyinformer.cli.diff.command import add_to

__all__ = ["add_to"]
