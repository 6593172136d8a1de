"""The RBAC roles for a manager: the fewest permissions that its declarations need."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pyinformer.api import CustomResource, Resource, ResourceType
from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Event, Namespace
from pyinformer.api.custom import ABSENT
from pyinformer.api.internal import crd_options, fields_of
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import (
    ClusterRole,
    ClusterRoleBinding,
    PolicyRule,
    Role,
    RoleBinding,
    RoleRef,
    Subject,
)
from pyinformer.runtime.controller.background.daemons import Daemon
from pyinformer.runtime.controller.declaring.requirements import Permission
from pyinformer.runtime.crds.naming import is_plural_guessed
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.manifests.installation import Installation

_EVERYWHERE = ""
_Rules = dict[tuple[str, str, tuple[str, ...]], set[str]]
"""The verbs for each group, resource and list of names."""


def _declared(manager: ManagerSpec) -> Iterator[Permission]:
    yield from manager.permissions
    yield from (Permission(kind, ["get", "list", "watch"]) for kind in manager.reads)
    if manager.namespace_selector is not None:
        yield Permission(Namespace, ["list", "watch"])
    for task in (added.task for added in manager.tasks.values()):
        if isinstance(task, Daemon):
            yield from _for_status(task.kind)
    for requirements in manager.requirements:
        yield from requirements.permissions
        yield from (Permission(kind, ["get", "list", "watch"]) for kind in requirements.kinds)
    for added in (each for each in manager.controllers.values() if each.runs_at_home):
        kind, declared = added.controller.kind, added.controller.declaration
        yield from _for_status(kind)
        if declared.options.get("finalizer") is not None:
            yield Permission(kind, ["patch"])
        if declared.anywhere and manager.names(kind).namespaced:
            yield Permission(kind, ["patch"])
            for namespace in _scopes(manager, kind):
                yield Permission(ControllerRevision, ["get", "create"], namespace=namespace or None)
        for owned in declared.owns:
            yield Permission(owned.kind, ["create", "update", "patch", "delete"])
            # Clusters with OwnerReferencesPermissionEnforcement ask this of an owner's controller.
            yield Permission(kind, ["update"], subresource="finalizers")


def guessed_plurals(manager: ManagerSpec) -> set[ResourceType]:
    """The other projects' kinds that the manifests name by a plural which no one has stated."""
    kinds = {each.kind for each in _declared(manager)}
    kinds |= {webhook.kind for webhook in manager.webhooks.values()}
    foreign = (kind for kind in kinds if manager.own_class(kind) is None)
    return {manager.names(kind) for kind in foreign if is_plural_guessed(kind)}


def _for_status(kind: type[Resource]) -> Iterator[Permission]:
    """A built-in kind gets none, since its status belongs to another controller."""
    if issubclass(kind, CustomResource) and fields_of(kind)["status"].annotation != ABSENT:
        if crd_options(kind).status_subresource:
            yield Permission(kind, ["update"], subresource="status")
        else:
            yield Permission(kind, ["patch"])


def _scopes(manager: ManagerSpec, kind: type[Resource]) -> Sequence[str]:
    """The namespaces in which the manager follows `kind`. A selector may match any of them."""
    limits = manager.namespaces_for(kind)
    return limits if limits and manager.names(kind).namespaced else [_EVERYWHERE]


def _permissions(manager: ManagerSpec) -> Iterator[Permission]:
    """Every permission that the manager's work needs, each with the namespace in which it holds."""
    for permission in _declared(manager):
        own = permission.namespace
        for namespace in [own] if own else _scopes(manager, permission.kind):
            yield replace(permission, namespace=namespace or None)
    for requirements in manager.requirements:
        for kind in requirements.kinds:
            # An Event goes beside its object, or into `default` if that has no namespace.
            is_namespaced = manager.names(kind).namespaced
            for namespace in _scopes(manager, kind) if is_namespaced else ["default"]:
                yield Permission(Event, ["create", "patch"], namespace=namespace or None)


def _lease_permissions(where: Installation) -> Iterator[Permission]:
    if where.sharding is not None:  # The names of the members' Leases are not known beforehand.
        verbs = ["get", "list", "watch", "create", "update", "patch", "delete"]
        yield Permission(Lease, verbs, namespace=where.namespace)
        return
    # A create cannot be limited by name.
    yield Permission(Lease, ["create"], namespace=where.namespace)
    yield Permission(Lease, ["get", "update"], names=[where.name], namespace=where.namespace)


def _rules_by_namespace(
    manager: ManagerSpec, permissions: Iterator[Permission]
) -> dict[str, _Rules]:
    found: dict[str, _Rules] = defaultdict(lambda: defaultdict(set))
    # Cluster-wide ones come first, so that no Role repeats them.
    for permission in sorted(permissions, key=lambda each: bool(each.namespace)):
        kind = manager.names(permission.kind)
        resource = "/".join(filter(None, [kind.plural, permission.subresource]))
        target = kind.group, resource, tuple(permission.names)
        granted = found.get(_EVERYWHERE, {}).get(target, ())
        if verbs := set(permission.verbs).difference(granted):
            found[permission.namespace or _EVERYWHERE][target] |= verbs
    return found


def role_names(where: Installation) -> tuple[str, str]:
    """The name of the roles for the manager's work, and that of the Role for its Lease.

    They differ because a chart may be installed into a watched namespace. The suffix keeps a
    manager named `view` from replacing the cluster's role of that name.
    """
    return f"{where.name}-manager", f"{where.name}-manager-leases"


def roles(manager: ManagerSpec, where: Installation) -> Iterator[Resource]:
    """A ClusterRole for what holds everywhere, a Role in each namespace for the rest, and their
    bindings."""
    name, lease_name = role_names(where)
    by_namespace = _rules_by_namespace(manager, _permissions(manager))
    tables = [(name, *each) for each in sorted(by_namespace.items())]
    for_leases = _rules_by_namespace(manager, _lease_permissions(where))
    tables += [(lease_name, *each) for each in for_leases.items()]
    for name, namespace, table in tables:
        rules = [
            PolicyRule(
                api_groups=[group],
                resources=[resource],
                resource_names=list(only) or None,
                verbs=sorted(verbs),
            )
            for (group, resource, only), verbs in sorted(table.items())
        ]
        metadata = ObjectMeta(name=name, namespace=namespace or None, labels=where.labels)
        yield from bound_role(metadata, rules, where.name, where)


def bound_role(
    metadata: ObjectMeta, rules: list[PolicyRule], account: str, where: Installation
) -> Iterator[Resource]:
    """A Role, or a ClusterRole if `metadata` has no namespace, and its binding to an account."""
    role, binding = (Role, RoleBinding) if metadata.namespace else (ClusterRole, ClusterRoleBinding)
    reference = RoleRef(api_group=role.resource_type.group, kind=role.__name__, name=metadata.name)
    subject = Subject(kind="ServiceAccount", name=account, namespace=where.namespace)
    yield role(metadata=metadata, rules=rules)
    yield binding(metadata=metadata, role_ref=reference, subjects=[subject])
