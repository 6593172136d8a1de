"""Whether a node suits a DaemonSet, and which DaemonSets a change of a node concerns."""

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

# A DaemonSet whose nodes take longer to judge gives up its worker, and goes on later.
_MAX_SECONDS = 0.5
_MAX_SIZE_IN_HANDLER = 25
_MAX_TAINTS_IN_HANDLER = 100


class Fit(Enum):
    WANTED = auto()
    """A pod may start here, and should."""
    MAY_STAY = auto()
    """A NoSchedule taint keeps new pods off, and drives none away."""
    UNFIT = auto()
    GONE = auto()
    """Pods name this node, and there is no such Node."""


class Placement:
    """What one pod spec asks of a node. Each version of a node is judged once."""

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
        """By node name. None if the time ran out; what was found is kept for the next call."""
        pacer, ends = Pacer(), monotonic() + _MAX_SECONDS
        fits = {}
        for node in nodes:
            version, fit = self._known.get(node.name, (None, Fit.GONE))
            if version != node.resource_version:
                if pacer.due():
                    await pacer.pause()
                fit = await decide(self.size, self.fit, node)
                self._known[node.name] = node.resource_version, fit
                # With as many changed nodes as it can judge, it would otherwise never finish.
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
        """List the nodes only after this, so that no update of one goes unnoticed."""
        spec, placement = daemon_set.spec.template.spec, self._by_key.get(daemon_set.key)
        if placement is None or placement.spec.to_json() != spec.to_json():
            placement = self._by_key[daemon_set.key] = await decide(
                size_of([spec]), Placement, spec
            )
        return placement

    def forget(self, key: str) -> None:
        self._by_key.pop(key, None)

    def _note_update(self, old: Node | None, new: Node | None) -> bool:
        """Only a predicate sees both versions, so it leaves the keys for its `Watch` to read."""
        self._affected = self.affected_by(old, new) if old and new else []
        return bool(self._affected)

    def affected_by(self, old: Node, new: Node) -> list[str]:
        """The DaemonSets whose fit changes, and those that would take too long to ask."""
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
