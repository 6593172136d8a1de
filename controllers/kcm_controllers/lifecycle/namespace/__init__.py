"""Deletes the content of a terminating namespace, and then removes its finalizer."""

from kcm_controllers.lifecycle.namespace.controller import NamespaceController

__all__ = ["NamespaceController"]
