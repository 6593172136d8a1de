"""`pyinformer migrate`: moving stored objects to their CRD's storage version."""

from pyinformer.cli.migrate.command import add_to

__all__ = ["add_to"]
