"""The least that a manager's declarations need to be allowed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pyinformer.api import CustomResource, Resource, ResourceType
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Event
from pyinformer.api.custom import LACKING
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
from pyinformer.runtime.cluster.cluster import filter_for
from pyinformer.runtime.controller.requirements import Permission
from pyinformer.runtime.crds.naming import is_plural_guessed
from pyinformer.runtime.manager.spec import Blueprint
from pyinformer.runtime.manifests.installation import Installation

_EVERYWHERE = ""
_Rules = dict[tuple[str, str, tuple[str, ...]], set[str]]
"""The verbs for each group, resource and list of names."""


def _declared(blueprint: Blueprint) -> Iterator[Permission]:
    yield from blueprint.permissions
    for needs in blueprint.needs:
        yield from needs.permissions
        yield from (Permission(kind, ["get", "list", "watch"]) for kind in needs.kinds)
    for controller, _ in blueprint.controllers.values():
        kind, declared = controller.kind, controller._declared
        if _has_status_of_its_own(kind):
            yield Permission(kind, ["update"], subresource="status")
        if declared.finalizer is not None:
            yield Permission(kind, ["patch"])
        for owned in declared.owns:
            yield Permission(owned.kind, ["create", "update", "patch", "delete"])
            # Clusters with OwnerReferencesPermissionEnforcement ask this of an owner's controller.
            yield Permission(kind, ["update"], subresource="finalizers")


def guessed_plurals(blueprint: Blueprint) -> set[ResourceType]:
    """The other projects' kinds that the manifests name by a plural which no one has stated."""
    kinds = {each.kind for each in _declared(blueprint)}
    kinds |= {webhook.kind for webhook in blueprint.webhooks.values()}
    foreign = (kind for kind in kinds if blueprint.own_class(kind) is None)
    return {blueprint.names(kind) for kind in foreign if is_plural_guessed(kind)}


def _has_status_of_its_own(kind: type[Resource]) -> bool:
    """A built-in kind's status is another controller's, unless a `Permission` says otherwise."""
    return issubclass(kind, CustomResource) and kind._fields["status"].annotation != LACKING


def _scope(blueprint: Blueprint, kind: type[Resource]) -> str:
    limit = filter_for(kind, blueprint.filters, blueprint.namespace).namespace
    return limit if limit and blueprint.names(kind).namespaced else _EVERYWHERE


def _permissions(blueprint: Blueprint, where: Installation) -> Iterator[Permission]:
    """Each with its namespace settled."""
    for permission in _declared(blueprint):
        namespace = permission.namespace or _scope(blueprint, permission.kind)
        yield replace(permission, namespace=namespace)
    for needs in blueprint.needs:
        for kind in needs.kinds:
            # An Event goes beside its object, or into `default` if that has no namespace.
            namespace = _scope(blueprint, kind) if blueprint.names(kind).namespaced else "default"
            yield Permission(Event, ["create", "patch"], namespace=namespace)
    # A create cannot be limited by name.
    yield Permission(Lease, ["create"], namespace=where.namespace)
    yield Permission(Lease, ["get", "update"], names=[where.name], namespace=where.namespace)


def _rules_by_namespace(
    blueprint: Blueprint, permissions: Iterator[Permission]
) -> dict[str, _Rules]:
    found: dict[str, _Rules] = defaultdict(lambda: defaultdict(set))
    # Cluster-wide ones come first, so that no Role repeats them.
    for permission in sorted(permissions, key=lambda each: bool(each.namespace)):
        kind = blueprint.names(permission.kind)
        resource = "/".join(filter(None, [kind.plural, permission.subresource]))
        target = kind.group, resource, tuple(permission.names)
        granted = found.get(_EVERYWHERE, {}).get(target, ())
        if verbs := set(permission.verbs).difference(granted):
            found[permission.namespace or _EVERYWHERE][target] |= verbs
    return found


def roles(blueprint: Blueprint, where: Installation) -> Iterator[Resource]:
    """A ClusterRole for what holds everywhere, a Role in each namespace for the rest, and their
    bindings."""
    # The suffix keeps a manager named `view` from replacing the cluster's role of that name.
    name = f"{where.name}-manager"
    subjects = [Subject(kind="ServiceAccount", name=where.name, namespace=where.namespace)]
    by_namespace = _rules_by_namespace(blueprint, _permissions(blueprint, where))
    for namespace, table in sorted(by_namespace.items()):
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
        role, binding = (Role, RoleBinding) if namespace else (ClusterRole, ClusterRoleBinding)
        reference = RoleRef(api_group=role.resource_type.group, kind=role.__name__, name=name)
        yield role(metadata=metadata, rules=rules)
        yield binding(metadata=metadata, role_ref=reference, subjects=subjects)
