"""`--feature-gates`. kcm behaves as 1.34 does by default, and has no switches of its own."""

import argparse
import re

from kcm.flag_types import boolean, words

# The gates that the Go binary's controllers or its election read, by their defaults.
_ON = """
    AnyVolumeDataSource CronJobsScheduledAnnotation DRAAdminAccess DRAPrioritizedList
    DynamicResourceAllocation HonorPVReclaimPolicy InPlacePodVerticalScaling JobBackoffLimitPerIndex
    JobManagedBy JobPodReplacementPolicy JobSuccessPolicy LogarithmicScaleDown
    MultiCIDRServiceAllocator OrderedNamespaceDeletion PodDeletionCost PodIndexLabel
    PodLevelResources PodObservedGenerationTracking PreferSameTrafficDistribution
    RecoverVolumeExpansionFailure SeparateTaintEvictionController ServiceTrafficDistribution
    SidecarContainers StatefulSetAutoDeletePVC StatefulSetSemanticRevisionComparison
    TopologyAwareHints VolumeAttributesClass
"""
_OFF = """
    AllAlpha ClusterTrustBundle ContainerRestartRules CoordinatedLeaderElection DRADeviceTaints
    DRAConsumableCapacity DRAExtendedResource DeploymentReplicaSetTerminatingReplicas
    HPAConfigurableTolerance HPAScaleToZero MaxUnavailableStatefulSet PodCertificateRequest
    StorageVersionAPI StorageVersionMigrator
"""
_FIXED = {**dict.fromkeys(_ON.split(), True), **dict.fromkeys(_OFF.split(), False)}
# It switches many gates at once, so either value changes something.
_WHOLESALE = "AllBeta"
_SETTING = re.compile(r"(?:kube:)?([A-Za-z0-9]+)\s*=\s*(\w+)")


def idle_gates(text: str) -> list[str]:
    """The gates in `text` that no controller reads. One that would change any is refused."""
    idle = []
    for word in words(text):
        if not (setting := _SETTING.fullmatch(word)):
            raise argparse.ArgumentTypeError(f"{word!r} is not of the form Name=true")
        name, value = setting[1], boolean(setting[2])
        if name == _WHOLESALE or value != _FIXED.get(name, value):
            raise argparse.ArgumentTypeError(f"kcm has only 1.34's defaults, so not {word}")
        if name not in _FIXED:
            idle.append(name)
    return idle
