"""Evicts the pods that use a device with a NoExecute taint, and reports on DeviceTaintRules."""

from kcm_controllers.nodes.device_taints.controller import DeviceEvictionController
from kcm_controllers.nodes.device_taints.rule_status import RuleStatusController

__all__ = ["DeviceEvictionController", "RuleStatusController"]
