"""Working out the feature gates from a release's defaults and `--feature-gates`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from kcm.releases import RELEASES

_HONOURED_NAMES = """
    ClusterTrustBundle ComponentFlagz ComponentStatusz DRAAdminAccess DRADeviceTaintRules
    DRADeviceTaints DRAExtendedResource DRAPrioritizedList DeploymentReplicaSetTerminatingReplicas
    DynamicResourceAllocation HPAConfigurableTolerance HPAGeneration HPAScaleToZero
    InPlacePodVerticalScaling JobManagedBy MaxUnavailableStatefulSet MultiCIDRServiceAllocator
    MutableSchedulingDirectivesForSuspendedJobs PersistentVolumeClaimUnusedSinceTime
    PodCertificateRequest PodDeletionCost PodLevelResources PodObservedGenerationTracking
    PreferSameTrafficDistribution StatefulSetSemanticRevisionComparison StorageVersionMigrator
    VolumeAttributesClass
"""
# These only make a controller safer or quicker, and kcm does that in every release.
_ALWAYS_NAMES = """
    ControllerManagerReleaseLeaderElectionLockOnExit HPAOptimizedSelectorStore
    NodeControllerLeaseCircuitBreaker OrderedNamespaceDeletion StaleControllerConsistencyDaemonSet
    StaleControllerConsistencyHPA StaleControllerConsistencyJob
    StaleControllerConsistencyReplicaSet StaleControllerConsistencyStatefulSet
"""
# Kubernetes has locked these on since 1.34 or earlier, and kcm has no code for them being off.
_ONLY_ON_NAMES = """
    AnyVolumeDataSource CronJobsScheduledAnnotation HonorPVReclaimPolicy JobBackoffLimitPerIndex
    JobPodReplacementPolicy JobSuccessPolicy LogarithmicScaleDown PodIndexLabel
    RecoverVolumeExpansionFailure SeparateTaintEvictionController ServiceTrafficDistribution
    SidecarContainers StatefulSetAutoDeletePVC TopologyAwareHints
"""
# No release has these on by default, and kcm lacks what they do to the controllers.
_ONLY_OFF_NAMES = """
    CoordinatedLeaderElection DRAControlPlaneController DRAResourcePoolStatus
    DRAWorkloadResourceClaims EvictionRequestAPI GenericWorkload StatefulSetRecreateStrategy
    StorageVersionAPI TaintTolerationComparisonOperators WorkloadWithJob
"""
HONOURED = frozenset(_HONOURED_NAMES.split())
_ALWAYS = frozenset(_ALWAYS_NAMES.split())
_FIXED = dict.fromkeys(_ONLY_ON_NAMES.split(), True) | dict.fromkeys(_ONLY_OFF_NAMES.split(), False)
_WHOLE_STAGES = {"AllAlpha": "alpha", "AllBeta": "beta"}


class Gate(NamedTuple):
    """A feature gate in one release."""

    stage: str
    default: bool
    is_locked: bool


@dataclass(frozen=True)
class GateSetting:
    """One `Name=true` of `--feature-gates`."""

    name: str
    value: bool
    is_from_file: bool = False
    """A `--config` file outlives releases, so a gate that one does not take is only a warning."""

    def __str__(self) -> str:
        return f"{self.name}={str(self.value).lower()}"


@dataclass(frozen=True)
class Features:
    """The release that kcm behaves as. `features[name]` tells whether a gate is on."""

    release: int
    values: Mapping[str, bool]
    """This has each gate of the release."""
    warnings: Sequence[str] = ()

    def __getitem__(self, name: str) -> bool:
        assert name in HONOURED, name
        return self.values.get(name, False)


def _read_table() -> dict[str, dict[int, Gate | None]]:
    table: dict[str, dict[int, Gate | None]] = {}
    for line in files(__package__).joinpath("gates.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, *changes = line.split()
            for change in changes:
                release, _, state = change.removeprefix("1.").partition("=")
                stage, *rest = state.split("/")
                gate = Gate(stage, "on" in rest, "locked" in rest) if rest else None
                table.setdefault(name, {})[int(release)] = gate
    return table


_CHANGES = _read_table()


def gates_of(release: int) -> dict[str, Gate]:
    found = {}
    for name, changes in _CHANGES.items():
        latest = max((each for each in changes if each <= release), default=0)
        if gate := changes.get(latest):
            found[name] = gate
    return found


def _go_error(setting: GateSetting, gate: Gate | None, release: int) -> str | None:
    """Returns the words with which the Go binary of this release refuses the setting."""
    cannot = f"cannot set feature gate {setting.name} to {str(setting.value).lower()}, feature is"
    if gate is not None:
        is_refused = gate.is_locked and gate.default != setting.value
        return f"{cannot} locked to {str(gate.default).lower()}" if is_refused else None
    if setting.name in _CHANGES and min(_CHANGES[setting.name]) > release:
        return f"{cannot} PreAlpha at emulated version 1.{release}"
    return f"unrecognized feature gate: {setting.name}"


def features_of(release: int, settings: Sequence[GateSetting]) -> Features:
    """Raises ValueError. A gate's last setting holds, and overrules `AllAlpha` or `AllBeta`."""
    gates, last = gates_of(release), {each.name: each for each in settings}
    values = {name: gate.default for name, gate in gates.items()}
    warnings = []
    for word, stage in _WHOLE_STAGES.items():
        if whole := last.pop(word, None):
            others = [n for n, gate in gates.items() if gate.stage == stage and n not in last]
            kept = [name for name in others if _FIXED.get(name, whole.value) != whole.value]
            values |= {name: whole.value for name in others if name not in kept}
            warnings += [f"{whole} leaves out {', '.join(kept)}"] if kept else []
    for name, setting in last.items():
        if error := _go_error(setting, gates.get(name), release):
            if not setting.is_from_file:
                raise ValueError(error)
            warnings.append(f"ignoring {setting} in the --config file: {error}")
        elif _FIXED.get(name, setting.value) != setting.value:
            raise ValueError(f"kcm does not implement {setting}")
        else:
            values[name] = setting.value
    return Features(release, values, warnings)


def check_in_any_release(settings: Sequence[GateSetting]) -> None:
    """Raises ValueError if no release takes the settings, with the error that most would give."""
    errors = Counter[str]()
    for release in reversed(RELEASES):
        try:
            features_of(release, settings)
        except ValueError as error:
            errors[str(error)] += 1
        else:
            return
    raise ValueError(errors.most_common(1)[0][0])


def without_effect(settings: Sequence[GateSetting]) -> Iterator[str]:
    """Yields a warning for each setting that changes nothing in kcm."""
    for each in settings:
        if each.name in _ALWAYS:
            if not each.value:
                yield f"{each} has no effect: kcm always does what that gate turns on"
        elif each.name not in {*HONOURED, *_FIXED, *_WHOLE_STAGES}:
            yield f"no controller reads the feature gate {each.name}"
