"""Empties a namespace that is being deleted, and then lets it go."""

from kcm_controllers.lifecycle.namespace.controller import NamespaceController

__all__ = ["NamespaceController"]
