"""`pyinformer import`: a module of typed classes from other projects' CRDs."""

from pyinformer.cli.importing.command import add_to

__all__ = ["add_to"]
