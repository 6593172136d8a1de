"""`--feature-gates`. kcm behaves as 1.34 does by default, and has no switches of its own."""

import argparse
import re

from kcm.options.flag_types import boolean, words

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
# This gate switches many gates at once, so either value changes something.
_ALL_BETA = "AllBeta"
_SETTING = re.compile(r"(?:(?:kube)?:)?([A-Za-z0-9]+)\s*=\s*(\w+)")


def unread_gates(text: str) -> tuple[str, ...]:
    """The gates in `text` that no controller reads.

    A setting that would change a controller is refused.
    """
    unread = []
    for word in words(text):
        if not (setting := _SETTING.fullmatch(word)):
            raise argparse.ArgumentTypeError(f"{word!r} is not of the form Name=true")
        name, value = setting[1], boolean(setting[2])
        if name == _ALL_BETA or value != _FIXED.get(name, value):
            raise argparse.ArgumentTypeError(f"kcm has only 1.34's defaults, so not {word}")
        if name not in _FIXED:
            unread.append(name)
    return tuple(unread)
