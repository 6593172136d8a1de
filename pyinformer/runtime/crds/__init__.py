"""Generating CustomResourceDefinitions from classes."""

from pyinformer.runtime.crds.definitions import definition
from pyinformer.runtime.crds.errors import DefinitionError

__all__ = ["DefinitionError", "definition"]
