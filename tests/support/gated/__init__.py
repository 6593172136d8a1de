"""Scenarios for feature gates, and the control plane that they share."""
