"""The kinds of request that controllers sent, read from an audit log at the level `Request`."""

from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

_OWN_IDENTITY = "kube-controller-manager"
_ANY_RESOURCE = {"generic-garbage-collector", "namespace-controller"}
"""These treat every resource alike, apart from Namespaces."""


class RequestKind(NamedTuple):
    user: str
    verb: str
    """A patch is an "apply", a "json-patch" or a "patch". The log does not tell the two merge
    patches apart."""
    resource: str
    precondition: str
    """"version", "uid" or "". A version holds for one object only, so it implies the UID."""
    options: str
    """A delete's propagation policy and grace period."""

    def __str__(self):
        return " ".join(
            filter(None, [*self[:3], self.options, self.precondition and f"if {self.precondition}"])
        )


def _kind_of(entry, user):
    verb, target, body = entry["verb"], entry["objectRef"], entry.get("requestObject") or {}
    resource = "/".join(filter(None, [target["resource"], target.get("subresource")]))
    if user in _ANY_RESOURCE and target["resource"] != "namespaces":
        resource = "*"
    conditions, options = {}, []
    if verb.startswith("delete"):
        conditions, options = body.get("preconditions", {}), [body.get("propagationPolicy")]
        if "gracePeriodSeconds" in body:
            options.append(f"grace={body['gracePeriodSeconds']}")
    elif isinstance(body, list):
        verb = "json-patch"
    elif verb in ("patch", "update"):
        conditions = body.get("metadata", {})
        if "force" in parse_qs(urlsplit(entry["requestURI"]).query):
            verb = "apply"
    precondition = "version" if conditions.get("resourceVersion") else ""
    precondition = precondition or ("uid" if conditions.get("uid") else "")
    return RequestKind(user, verb, resource, precondition, " ".join(filter(None, options)))


def _is_plumbing(entry, user):
    """Events, informers, and fetching the controllers' own credentials."""
    target = entry["objectRef"]
    if target.get("resource") in (None, "events") or entry["verb"] == "watch":
        return True
    is_own = target.get("namespace") == "kube-system" or target.get("name") == "kube-system"
    return user == _OWN_IDENTITY and (entry["verb"] == "list" or is_own)


def request_kinds(entries):
    """Leaves out the read and the write that follow a conflict, since timing decides those."""
    kinds, conflicts = set(), {}
    for entry in filter(lambda entry: "objectRef" in entry, entries):
        user, target = entry["user"]["username"].rpartition(":")[2], entry["objectRef"]
        if _is_plumbing(entry, user):
            continue
        query = parse_qs(urlsplit(entry["requestURI"]).query)
        name = target.get("name") or query.get("fieldSelector", [""])[0].rpartition("=")[2]
        subject = user, target["resource"], target.get("namespace"), name
        kind, is_read = _kind_of(entry, user), entry["verb"] in ("get", "list")
        if subject not in conflicts or not (is_read or conflicts[subject] == kind[:3]):
            kinds.add(kind)
        if entry["responseStatus"]["code"] == 409:
            conflicts[subject] = kind[:3]
        elif not is_read:
            conflicts.pop(subject, None)
    return kinds
