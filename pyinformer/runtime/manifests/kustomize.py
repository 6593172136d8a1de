"""A kustomization of a manager's objects.

Its `namespace:` field moves every object, and misses a namespace inside a string or a selector.
Kustomize runs `transformers:` after that field, so the generated ones correct both.

`kubectl delete -k` deletes exactly what `kubectl apply -k` creates. So the objects whose deletion
would take users' objects along are in a second kustomization, in the directory `setup`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.fields import snake_case
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import go_yaml
from pyinformer.runtime.manifests.documents import (
    Document,
    File,
    by_file_name,
    documents_of,
    holds_objects,
    managers_container,
    managers_deployment,
)
from pyinformer.runtime.manifests.installation import Installation

TOP = "kustomization.yaml"
SETUP = "setup"

_DELIMITERS = "./=:,"
_HEAD = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
_NAMESPACE_FILE = "generated/namespace.yaml"
_OBJECTS = "generated/objects"
_NOT_APPLIED = {"config.kubernetes.io/local-config": "true"}
_SETUP_NOTE = f"# The CRDs and the Namespace are in {SETUP}/, which needs the same `namespace:`.\n"
_POD_METADATA_VALUES = """\
    # metadata:
    #   annotations: {example.com/owner: platform}
    #   labels: {team: platform}
"""
_POD_VALUES = """\
        # args: [--log-level=debug]
        # env:
        # - {name: REGION, value: north}
        # volumeMounts: [{name: settings, mountPath: /etc/settings}]
      # volumes: [{name: settings, configMap: {name: settings}}]
      # imagePullSecrets: [{name: registry}]
      # nodeSelector: {kubernetes.io/os: linux}
      # tolerations: [{key: dedicated, operator: Exists}]
      # affinity: {}
      # priorityClassName: system-cluster-critical
"""
_ACCOUNT_VALUES = "  # annotations: {example.com/role: operator}\n"


def _fields_containing(
    value: Any, word: str, path: tuple[str, ...] = ()
) -> Iterator[tuple[str, str]]:
    """The field path and the text of each string in `value` that holds `word`."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _fields_containing(each, word, (*path, f"[{key}]" if "." in key else key))
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            # A user's patch may put other entries first.
            is_merged = path[-1] in ("containers", "env")
            step = f"[name=^{each['name']}$]" if is_merged else str(index)
            yield from _fields_containing(each, word, (*path, step))
    elif isinstance(value, str) and word in value:
        yield ".".join(path), value


def _selecting(document: Document) -> Document:
    return {"kind": document["kind"], "name": document["metadata"]["name"]}


def _patch_target(document: Document) -> Document:
    """Escapes the name, which kustomize reads as a regular expression in a patch's target."""
    return _selecting(document) | {"name": document["metadata"]["name"].replace(".", r"\.")}


def _replacement_targets(document: Document, namespace: str) -> Iterator[Document]:
    for path, text in _fields_containing(document, namespace):
        target = {"select": _selecting(document), "fieldPaths": [path]}
        if text == namespace:
            if path != "metadata.namespace":
                yield target
            continue
        delimiter = next((each for each in _DELIMITERS if namespace in text.split(each)), None)
        if delimiter is None:
            raise ValueError(f"kustomize cannot replace the namespace within {path}")
        for index, part in enumerate(text.split(delimiter)):
            if part == namespace:
                yield target | {"options": {"delimiter": delimiter, "index": index}}


def _transformer(kind: str, name: str, **fields: Any) -> Document:
    return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": name}, **fields}


def _pin(document: Document) -> Document:
    """Renames an object of another namespace, and returns the transformer that restores it.

    Without that, Roles of one name would clash while `namespace:` has them in one namespace.
    """
    metadata = document["metadata"]
    steps = [
        {"op": "replace", "path": f"/metadata/{field}", "value": metadata[field]}
        for field in ("name", "namespace")
    ]
    metadata["name"] += f".{metadata['namespace']}"
    name = f"{document['kind'].lower()}.{metadata['name']}"
    patch = go_yaml.dump([steps])
    return _transformer("PatchTransformer", name, target=_patch_target(document), patch=patch)


def _patch_of(document: Document) -> Document:
    head = {key: document[key] for key in ("apiVersion", "kind")}
    return head | {"metadata": {"name": document["metadata"]["name"]}}


def _values(deployment: Document) -> str:
    """A patch of the Deployment, with the further values that a chart has as comments."""
    container = managers_container(deployment)
    shown = {field: container[field] for field in ("name", "image", "resources")}
    spec = {
        "replicas": deployment["spec"]["replicas"],
        "template": {"spec": {"containers": [shown]}},
    }
    text, template = go_yaml.dump([_patch_of(deployment) | {"spec": spec}]), "  template:\n"
    return text.replace(template, template + _POD_METADATA_VALUES, 1) + _POD_VALUES


def _directory(path: str, files: dict[str, list[Document]]) -> Iterator[File]:
    yield File(f"{path}/kustomization.yaml", go_yaml.dump([_HEAD | {"resources": list(files)}]))
    for name, documents in files.items():
        yield File(f"{path}/{name}", go_yaml.dump(documents))


def _generated(
    directories: Mapping[str, list[Document]], source: Document, where: Installation, namespace: str
) -> Iterator[File]:
    """The objects, and transformers that make them follow the namespace of `source`."""
    documents = [each for group in directories.values() for each in group]
    pins = [
        _pin(each)
        for each in documents
        if each["metadata"].get("namespace") not in (None, where.namespace)
    ]
    replacement = {
        "source": _selecting(source) | {"fieldPath": "metadata.namespace"},
        "targets": [
            target for each in documents for target in _replacement_targets(each, where.namespace)
        ],
    }
    following = _transformer("ReplacementTransformer", "namespace", replacements=[replacement])
    for path, group in directories.items():
        for file in _directory(path, by_file_name(group)):
            # A replacement keeps the quotes, without which the namespace 123 would be a number.
            text = re.sub(rf"(?m)(?<=[:-] ){where.namespace}$", f'"{namespace}"', file.text)
            yield File(file.path, text.replace(where.namespace, namespace))
    yield from _directory("generated/transformers", {"namespaces.yaml": [following, *pins]})


def _top(namespace: str, *resources: str, **fields: Any) -> str:
    top = {
        "namespace": namespace,
        "resources": [*resources, _OBJECTS],
        **fields,
        "transformers": ["generated/transformers"],
    }
    return go_yaml.dump([_HEAD | top])


def _setup(
    crds: list[Document], where: Installation, namespace: str, create_namespace: bool
) -> Iterator[File]:
    # No CRD has a namespace for the transformers to read, so an object that is not applied has it.
    metadata = ObjectMeta(name="namespace", namespace=where.namespace, annotations=_NOT_APPLIED)
    source, own_namespace = documents_of(
        [
            ConfigMap(metadata=metadata, data={"namespace": where.namespace}),
            Namespace(metadata=ObjectMeta(name=namespace)),
        ]
    )
    more = [_NAMESPACE_FILE] if create_namespace else []
    yield File(TOP, _top(namespace, *more), is_editable=True)
    yield File(_NAMESPACE_FILE, go_yaml.dump([own_namespace]))
    yield from _generated({_OBJECTS: [*crds, source]}, source, where, namespace)


def kustomization(
    objects: Iterable[Resource],
    monitoring: Mapping[str, Iterable[Resource]],
    where: Installation,
    namespace: str,
    *,
    create_namespace: bool,
    changed_top: Document | None = None,
) -> Iterator[File]:
    """`where.namespace` is a placeholder, and becomes `namespace` until the user changes that.

    `changed_top` is the top kustomization if the user has changed it. `setup` then agrees with it.
    """
    documents = documents_of(objects)
    deployment = managers_deployment(documents, where)
    account = next(each for each in documents if each["kind"] == "ServiceAccount")
    patched = {"values.yaml": deployment, "service-account.yaml": account}
    patches = [{"path": path, "target": _patch_target(each)} for path, each in patched.items()]
    optional = {
        f"generated/{snake_case(option).replace('_', '-')}": documents_of(group)
        for option, group in monitoring.items()
    }
    listed = f"- {_OBJECTS}\n"
    offered = listed + "".join(f"# - {path}\n" for path in optional)
    top = _SETUP_NOTE + _top(namespace, patches=patches).replace(listed, offered)
    yield File(TOP, top, is_editable=True)
    yield File("values.yaml", _values(deployment), is_editable=True)
    of_account = go_yaml.dump([_patch_of(account)]) + _ACCOUNT_VALUES
    yield File("service-account.yaml", of_account, is_editable=True)
    operator = [each for each in documents if not holds_objects(each)]
    yield from _generated({_OBJECTS: operator, **optional}, deployment, where, namespace)
    if changed_top is not None:
        namespace = str(changed_top.get("namespace") or namespace)
        if _NAMESPACE_FILE in (changed_top.get("resources") or ()):
            yield File(_NAMESPACE_FILE, f"# It is in {SETUP}/. Take this file out of {TOP}.\n")
    for file in _setup(list(filter(holds_objects, documents)), where, namespace, create_namespace):
        yield file._replace(path=f"{SETUP}/{file.path}")
