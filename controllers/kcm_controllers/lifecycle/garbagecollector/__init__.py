"""Deletes objects whose owners are gone, and carries out foreground and orphaning deletions."""

from kcm_controllers.lifecycle.garbagecollector.controller import GarbageCollector

__all__ = ["GarbageCollector"]
