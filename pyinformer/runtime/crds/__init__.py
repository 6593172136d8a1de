"""Generating CustomResourceDefinitions from classes, and migrating their objects."""

from pyinformer.runtime.crds.definitions import definition
from pyinformer.runtime.crds.errors import DefinitionError
from pyinformer.runtime.crds.rewriting import DueObject, NotMigratable, Rewriter

__all__ = ["DefinitionError", "DueObject", "NotMigratable", "Rewriter", "definition"]
