"""Attaches CSI volumes to the nodes of their pods, and detaches them afterwards."""

from kcm_controllers.storage.attachdetach.controller import AttachDetachController

__all__ = ["AttachDetachController"]
