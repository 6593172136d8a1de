"""A PostgreSQL operator, which `pyinformer run database` runs."""

from database.controller import manager

__all__ = ["manager"]
