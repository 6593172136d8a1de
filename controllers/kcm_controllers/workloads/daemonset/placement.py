"""Which nodes should run a DaemonSet's pod, and which DaemonSets a node update affects."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from time import monotonic

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.placement import NodeMatcher, Tolerations
from kcm_controllers.workloads.daemonset.daemon_pods import tolerations_of
from pyinformer import Watch
from pyinformer.api.apps.v1 import DaemonSet
from pyinformer.api.core.v1 import Node, PodSpec
from pyinformer.runtime import Caches, Pacer

# If checking the nodes takes longer than this, the reconcile frees its worker and requeues.
_MAX_SECONDS = 0.5
_MAX_SIZE_IN_HANDLER = 25
_MAX_TAINTS_IN_HANDLER = 100


class Fit(Enum):
    WANTED = auto()
    """The node should run a pod."""
    MAY_STAY = auto()
    """A NoSchedule taint forbids new pods, but a running one may stay."""
    UNFIT = auto()
    GONE = auto()
    """A pod names this node, but the Node does not exist."""


class Placement:
    """Checks nodes against one pod spec, and caches the result for each version of a node."""

    def __init__(self, spec: PodSpec) -> None:
        self.spec = spec
        self.size = size_of([spec])
        self.matcher = NodeMatcher(spec)
        self._tolerations = Tolerations(tolerations_of(spec))
        self._known: dict[str, tuple[str, Fit]] = {}

    def fit(self, node: Node) -> Fit:
        if not self.matcher.matches(node):
            return Fit.UNFIT
        effects = {taint.effect for taint in node.spec.taints if not self._tolerations.of(taint)}
        if "NoExecute" in effects:
            return Fit.UNFIT
        return Fit.MAY_STAY if "NoSchedule" in effects else Fit.WANTED

    async def fits(self, nodes: Sequence[Node]) -> dict[str, Fit] | None:
        """Returns each node's fit by name, or None on a timeout; the next call then resumes."""
        pacer, ends = Pacer(), monotonic() + _MAX_SECONDS
        fits = {}
        for node in nodes:
            version, fit = self._known.get(node.name, (None, Fit.GONE))
            if version != node.resource_version:
                if pacer.due():
                    await pacer.pause()
                fit = await decide(self.size, self.fit, node)
                self._known[node.name] = node.resource_version, fit
                # Only nodes seen for the first time can cause a timeout. Otherwise a steady stream
                # of node updates could keep this from ever finishing.
                if version is None and monotonic() > ends:
                    return None
            fits[node.name] = fit
        for name in self._known.keys() - fits.keys():
            del self._known[name]
        return fits


class Placements:
    """The placement of each DaemonSet as of its last reconcile."""

    def __init__(self) -> None:
        self._by_key: dict[str, Placement] = {}
        self._affected: list[str] = []
        self.watches = (
            Watch(Node, _all_daemon_sets, when=lambda old, new: old is None or new is None),
            Watch(Node, lambda *_: self._affected, when=self._note_update),
        )

    async def of(self, daemon_set: DaemonSet) -> Placement:
        """Returns the DaemonSet's placement. Call it before listing nodes, or an update may be
        missed.
        """
        spec, placement = daemon_set.spec.template.spec, self._by_key.get(daemon_set.key)
        if placement is None or placement.spec.to_json() != spec.to_json():
            placement = self._by_key[daemon_set.key] = await decide(
                size_of([spec]), Placement, spec
            )
        return placement

    def forget(self, key: str) -> None:
        self._by_key.pop(key, None)

    def _note_update(self, old: Node | None, new: Node | None) -> bool:
        """Stores the affected keys for the `Watch`, because only a predicate sees both versions."""
        self._affected = self.affected_by(old, new) if old and new else []
        return bool(self._affected)

    def affected_by(self, old: Node, new: Node) -> list[str]:
        """Returns the DaemonSets whose fit changes, and those too costly to check in a handler."""
        changed = {key for key, _ in old.metadata.labels.items() ^ new.metadata.labels.items()}
        same_spec = old.spec.to_json() == new.spec.to_json()
        if same_spec and not changed:
            return []
        if max(len(old.spec.taints), len(new.spec.taints)) > _MAX_TAINTS_IN_HANDLER:
            return list(self._by_key)
        same_taints = same_spec or old.spec.taints == new.spec.taints
        pacer = Pacer()
        return [
            key
            for key, each in self._by_key.items()
            if not (same_taints and each.matcher.label_keys.isdisjoint(changed))
            if each.size > _MAX_SIZE_IN_HANDLER or pacer.due() or each.fit(old) != each.fit(new)
        ]


def _all_daemon_sets(_: Node, caches: Caches) -> Iterable[str]:
    return caches[DaemonSet].keys()
