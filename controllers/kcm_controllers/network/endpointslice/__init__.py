"""Keeps EndpointSlices for each Service that has a selector."""

from kcm_controllers.network.endpointslice.controller import EndpointSliceController

__all__ = ["EndpointSliceController"]
