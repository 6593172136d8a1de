"""What must hold after every single write. Objects are plain dicts, as etcd holds them."""

from collections import Counter, defaultdict
from ipaddress import ip_network

LEASE = "kube-controller-manager"
# Their owners' controllers delete these, so only the garbage collector is forbidden to.
_PRUNED = {"Pod", "ReplicaSet", "ControllerRevision", "EndpointSlice"}


class Violation(AssertionError):
    pass


def uid(obj):
    return obj["metadata"]["uid"]


def title(obj):
    return f"{obj['kind']} {obj['metadata']['name']}"


def owners(obj):
    return [reference["uid"] for reference in obj["metadata"].get("ownerReferences", ())]


def is_going(obj):
    return obj is None or "deletionTimestamp" in obj["metadata"]


def phase(obj):
    return obj.get("status", {}).get("phase")


def outcome(job):
    met = {c["type"] for c in job.get("status", {}).get("conditions", ()) if c["status"] == "True"}
    return next(iter(met & {"Complete", "Failed"}), None)


class Invariants:
    """Is told of each change in order, and raises `Violation`. `checked` counts the occasions."""

    def __init__(self):
        self.objects = {}
        self.by_kind = defaultdict(dict)
        self.checked = Counter()
        self.deleted_by_user = set()
        self.holder = None
        self._owned_when_deleted = {}
        self._collected = set()
        self._ended_pods = defaultdict(dict)
        self._claim_of_volume = {}
        self._have_led = set()
        self._deposed = set()

    def named(self, kind, name):
        return next((o for o in self.by_kind[kind].values() if o["metadata"]["name"] == name), None)

    def changed(self, old, new):
        """`old` is None for a creation, and `new` for a removal."""
        obj = new or old
        if not is_going(old) and is_going(new):
            self._deletion_began(old)
        for table in self.objects, self.by_kind[obj["kind"]]:
            if new:
                table[uid(obj)] = new
            else:
                del table[uid(obj)]
        if new and (check := getattr(self, f"_on_{obj['kind'].lower()}", None)):
            check(old, new)

    def _is_cleared_out(self, obj):
        namespace = obj["metadata"].get("namespace")
        return bool(namespace) and is_going(self.named("Namespace", namespace))

    def _deletion_began(self, obj):
        if uid(obj) in self.deleted_by_user or self._is_cleared_out(obj):
            return
        live = [
            owner
            for owner in filter(None, map(self.objects.get, owners(obj)))
            if "foregroundDeletion" not in owner["metadata"].get("finalizers", ())
        ]
        self.checked["deletions"] += 1
        if live:
            complaint = f"{title(obj)} was deleted, though its owner {title(live[0])} lives"
            if obj["kind"] not in _PRUNED or uid(obj) in self._collected:
                raise Violation(complaint)
            self._owned_when_deleted[uid(obj)] = complaint
        elif not owners(obj) and obj["kind"] in ("ConfigMap", "Pod", "ReplicaSet"):
            raise Violation(f"{title(obj)} was deleted, though it has no owner to lose")

    def collected(self, deleted_uid):
        """The garbage collector deleted this. The news may come before the change, or after."""
        self.checked["collections"] += 1
        self._collected.add(deleted_uid)
        if complaint := self._owned_when_deleted.get(deleted_uid):
            raise Violation(complaint)

    def _on_pod(self, old, pod):
        if phase(pod) in ("Succeeded", "Failed"):
            for owner in owners(pod):
                self._ended_pods[owner][uid(pod)] = phase(pod)

    def _on_job(self, old, job):
        if is_going(job) or self._is_cleared_out(job):
            return  # Its pods are being deleted, and count as failed before they have ended.
        ended, status = Counter(self._ended_pods[uid(job)].values()), job.get("status", {})
        for result in "Succeeded", "Failed":
            counted = status.get(result.lower(), 0)
            if counted > ended[result] or (outcome(job) and counted != ended[result]):
                raise Violation(f"{title(job)} counts {counted} {result} of {ended[result]}")
        if ended["Succeeded"] > job["spec"]["completions"]:
            raise Violation(f"{title(job)} ran more pods than it has completions")
        self.checked["finished Jobs"] += bool(outcome(job) and not (old and outcome(old)))

    def _on_persistentvolumeclaim(self, old, claim):
        name = claim["spec"].get("volumeName")
        if not name or (old and old["spec"].get("volumeName")):
            return
        self.checked["bindings"] += 1
        volume = self.named("PersistentVolume", name)
        if name in self._claim_of_volume or not volume or _claimant(volume) != uid(claim):
            raise Violation(f"{title(claim)} got the volume {name}, which is not kept for it")
        self._claim_of_volume[name] = uid(claim)

    def _on_persistentvolume(self, old, volume):
        claim = self._claim_of_volume.get(volume["metadata"]["name"])
        if claim and _claimant(volume) != claim:
            raise Violation(f"{title(volume)} was taken from its claim")

    def _on_node(self, old, node):
        if old and _networks(old):
            return
        for network in _networks(node):
            self.checked["CIDRs"] += 1
            for other in self.by_kind["Node"].values():
                if other is not node and any(map(network.overlaps, _networks(other))):
                    raise Violation(f"{title(node)} got {network}, which {title(other)} has")

    def _on_lease(self, old, lease):
        if lease["metadata"]["name"] != LEASE:
            return
        holder = lease["spec"].get("holderIdentity")
        # One whose claim came to nothing has not led, and may stand again.
        if holder != self.holder and self.holder in self._have_led:
            self.checked["changes of leader"] += 1
            self._deposed.add(self.holder)
        self.holder = holder

    def write_began(self, identity, what):
        """`identity` is None for a process that has never claimed the Lease."""
        self.checked["writes"] += 1
        if identity is None or identity in self._deposed:
            raise Violation(f"{identity or 'a standby'} began {what} while {self.holder} leads")
        self._have_led.add(identity)


def _claimant(volume):
    return volume["spec"].get("claimRef", {}).get("uid")


def _networks(node):
    return [ip_network(cidr) for cidr in node["spec"].get("podCIDRs", ())]
