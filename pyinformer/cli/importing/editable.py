"""Classes for a CRD that is the user's own, from which `definition` makes the same CRD again.

A first draft says all that annotations and options can say. The CRD that it gives is compared with
the original, and the final module has a patch at each place where the two differ.
"""

import inspect
import sys
import types
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from pyinformer.cli.importing import options, source
from pyinformer.cli.importing.classes import Place, Type, Writer, distinct
from pyinformer.cli.importing.crds import Crd, Node, Version
from pyinformer.cli.importing.names import constant_case
from pyinformer.cli.importing.options import Json, keywords
from pyinformer.cli.importing.source import bracketed, docstring, value
from pyinformer.runtime.crds import DefinitionError, definition
from pyinformer.runtime.crds.constraints import limit_broken_by
from pyinformer.runtime.crds.patches import patch_between
from pyinformer.runtime.crds.versions import Kind

_MODULE = "pyinformer_import_draft"
_MAX_INLINE_PATCH = 200
_SCHEMA = "schema", "openAPIV3Schema"
# These tell how one cluster came by the CRD, and are no part of its definition.
_INSTALLERS_KEYS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "meta.helm.sh/",
    "app.kubernetes.io/managed-by",
)


def editable_module_for(crds: Iterable[Crd]) -> str:
    """The source of a module with a class for every version. Raises `ValueError`."""
    crds = distinct(crds)
    for crd in crds:
        if not any(version.storage for version in crd.versions):
            raise ValueError(f"{crd.name} has no storage version")
    try:
        originals = {crd.name: comparable(crd.manifest) for crd in crds}
        _, classes = _EditableWriter(originals, {}).run(crds)
        drafts = {name: _draft(classes[name], originals[name]) for name in originals}
        text, classes = _EditableWriter(originals, drafts).run(crds)
    except DefinitionError as error:
        raise ValueError(f"cannot write editable classes: {error}") from None
    except (AttributeError, LookupError, TypeError):  # `crds_in` checks only what types need.
        raise ValueError("a CRD is malformed; `kubectl apply --dry-run=server` says how") from None
    for name, kinds in classes.items():
        if comparable(definition(*kinds).to_dict()) != originals[name]:
            raise ValueError(f"cannot write classes that give exactly the CRD {name}")
    return text


def comparable(manifest: Json) -> Json:
    """What defines the CRD, with the server's defaults filled in, and its versions by name."""
    spec, metadata = _without_nulls(manifest["spec"]), {"name": manifest["metadata"]["name"]}
    for part in "labels", "annotations":
        given = manifest["metadata"].get(part) or {}
        if kept := {key: given[key] for key in given if not key.startswith(_INSTALLERS_KEYS)}:
            metadata[part] = kept
    kind = spec["names"]["kind"]
    spec["names"] = {"singular": kind.lower(), "listKind": f"{kind}List", **spec["names"]}
    spec["versions"] = {
        v["name"]: {"served": False, "storage": False} | v for v in spec["versions"]
    }
    spec.setdefault("conversion", {"strategy": "None"})
    if not spec.get("preserveUnknownFields"):
        spec.pop("preserveUnknownFields", None)
    return {"metadata": metadata, "spec": spec}


def _without_nulls(data: Any, *, are_names: bool = False) -> Any:
    """The server drops null members and empty `properties`, except in a schema's own values."""
    if isinstance(data, list):
        return list(map(_without_nulls, data))
    if not isinstance(data, dict):
        return data
    return {
        key: each
        if key in ("default", "enum", "example") and not are_names
        else _without_nulls(each, are_names=key == "properties" and not are_names)
        for key, each in data.items()
        if each is not None and (are_names or (key, each) != ("properties", {}))
    }


def _dig(data: Any, path: Iterable[str]) -> Json | None:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else None


def _schema_at(crd: Json, place: Place) -> Json | None:
    _, version, *keys = place.path
    return _dig(crd, ("spec", "versions", version, *_SCHEMA, *keys))


class _Draft(NamedTuple):
    """What the first draft of a CRD's classes gives."""

    crd: Json
    class_options: dict[str, list[str]]
    """The columns and the scale of each version, where class options say them exactly."""


def _draft(kinds: list[Kind], original: Json) -> _Draft:
    """Each version is made alone, so that none gains the fields of another."""
    wanted, versions, class_options = original["spec"]["versions"], {}, {}
    for kind in kinds:
        alone, name = comparable(definition(kind).to_dict()), kind.resource_type.version
        versions[name] = alone["spec"]["versions"][name] | {"storage": wanted[name]["storage"]}
        if wanted[name]["storage"]:
            crd = alone
    crd["spec"]["versions"] = versions
    try:
        needs_no_conversion = comparable(definition(*kinds).to_dict()) == crd
    except DefinitionError:
        needs_no_conversion = False
    if not needs_no_conversion:  # The patch must then state the conversion, even if it is "None".
        del crd["spec"]["conversion"]
    for kind in kinds:
        name = kind.resource_type.version
        class_options[name] = list(_exact_options(kind, versions[name], wanted[name]))
    return _Draft(crd, class_options)


def _exact_options(kind: Kind, version: Json, wanted: Json) -> Iterable[str]:
    """Yields the columns and the scale if `definition` repeats them, and adds them to `version`."""
    named = kind.resource_type
    for key, option in ("additionalPrinterColumns", "columns"), ("subresources", "scale"):
        if not (given := options.class_option(option, wanted)):
            continue
        arguments = {
            "group": named.group,
            "version": named.version,
            "kind": named.kind,
            "status_subresource": "subresources" in version,
            option: given.value,
        }
        with suppress(DefinitionError):
            (made,) = definition(types.new_class(kind.__name__, (kind,), arguments)).spec.versions
            if made.to_dict()[key] == wanted[key]:
                version[key] = wanted[key]
                yield given.source


class _EditableWriter(Writer):
    """With no `drafts`, it writes the first draft, which has no patches."""

    def __init__(self, originals: dict[str, Json], drafts: dict[str, _Draft]) -> None:
        super().__init__()
        self._originals, self._drafts = originals, drafts
        self._constants: dict[str, str] = {}
        """The name of each patch that is too long to stand in its annotation."""
        self._with_docstring: set[Place] = set()

    def run(self, crds: list[Crd]) -> tuple[str, dict[str, list[Kind]]]:
        """Returns the module's source, and the classes that it has for each CRD."""
        names = self.write(crds)
        constants = [f"{name} = {patch}" for patch, name in self._constants.items()]
        # The constants come last, so annotations must not be evaluated as they are met.
        preamble = "from __future__ import annotations" if constants else ""
        summary = f"The kinds of {', '.join(crd.name for crd in crds)}."
        text = source.module(summary, preamble, self.used, [*self.statements, *constants])
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        exec(compile(text, _MODULE, "exec"), vars(module))
        return text, {
            crd.name: [getattr(module, names[crd.name, each.name]) for each in crd.versions]
            for crd in crds
        }

    def _versions(self, crd: Crd) -> list[Version]:
        """The storage version has the kind's own name."""
        return sorted(crd.versions, key=lambda version: (not version.storage, version.priority))

    def _kind(self, name: str, crd: Crd, version: Version) -> None:
        self._written.clear()  # An edit of one version must not change another.
        super()._kind(name, crd, version)

    def _repeat(self, name: str, first: str) -> None:
        pass

    def _further_options(self, crd: Crd, version: Version) -> list[str]:
        original, draft = self._originals[crd.name], self._drafts.get(crd.name)
        wanted, names = original["spec"]["versions"][version.name], original["spec"]["names"]
        given = keywords({"served": None if version.served else False})
        if version.storage:
            given += keywords({"short_names": names.get("shortNames") or None})
            given += keywords({"categories": names.get("categories") or None})
        if rules := options.rules(version.root, _dig(wanted, _SCHEMA) or {}):
            self._use("Rule")
            given.append(bracketed("rules=[", rules, "]"))
        if draft is None:
            return given
        for option in draft.class_options[version.name]:
            self._use("Column" if option.startswith("columns") else "ScalePaths")
            given.append(option)
        patch = patch_between(draft.crd["spec"]["versions"][version.name], wanted)
        given += keywords({"version_patch": patch or None})
        if version.storage:
            rest = draft.crd | {"spec": draft.crd["spec"] | {"versions": None}}
            patch = patch_between(rest, original | {"spec": original["spec"] | {"versions": None}})
            given += keywords({"crd_patch": patch or None})
        return given

    def _in_order(self, wires: list[str], node: Node) -> list[str]:
        """Fields keep the file's order, and the required ones have that of the `required` list."""
        required = [wire for wire in dict.fromkeys(node.required or ()) if wire in wires]
        following = iter(required)
        return [next(following) if wire in required else wire for wire in wires]

    def _class_docstring(self, node: Node, place: Place) -> list[str]:
        """A docstring becomes the description, unless its white space would change on the way."""
        lines = (node.description or "").split("\n")
        as_read = inspect.cleandoc("\n    ".join(line.rstrip() for line in lines)).strip()
        if as_read != node.description:
            return []
        self._with_docstring.add(place._replace(name=""))
        return docstring(node.description)

    def _field_docstring(self, node: Node) -> list[str]:
        return []

    def _required(self, node: Node, annotation: str, place: Place) -> bool | None:
        """The value of `Schema(required=)`, for a field whose declaration says the opposite."""
        if not place.is_field:
            return None
        parent = _schema_at(self._originals[place.path[0]], place._replace(path=place.path[:-2]))
        is_required = place.wire in (parent or {}).get("required", ())
        is_implied = is_required and node.default is None and not node.nullable
        if place.is_section:
            is_implied = place.wire == "spec" and bool(node.required)
        return None if is_required == (is_implied and annotation != "Any") else is_required

    def _type(self, node: Node, place: Place) -> Type:
        annotation, default = super()._type(node, place)
        if (raw := _schema_at(self._originals[place.path[0]], place)) is None:
            return Type(annotation, default)
        if node.default is not None and limit_broken_by(node.default, raw):
            default = "EMPTY" if default == "EMPTY" else "None"
        elif annotation == "Sequence[str]" and isinstance(node.default, list) and not node.nullable:
            default = value(node.default)
        has_docstring = place._replace(name="") in self._with_docstring
        arguments = keywords({"description": None if has_docstring else node.description})
        arguments += keywords(options.schema_options(node, raw))
        arguments += keywords({"required": self._required(node, annotation, place)})
        if patch := self._patch(place, raw):
            arguments.append(f"patch={patch}")
        notes = options.rules(node, raw)
        self.used.update(["Rule"] if notes else [])
        # A list of bare conditions would be keyed, whether or not the CRD says so.
        if arguments or annotation == "Condition":
            notes.insert(0, bracketed(f"{self._use('Schema')}(", arguments, ")"))
        if notes:
            annotation = bracketed(f"{self._use('Annotated')}[", [annotation, *notes], "]")
        return Type(annotation, default)

    def _patch(self, place: Place, wanted: Json) -> str | None:
        draft = self._drafts.get(place.path[0])
        if draft is None or (made := _schema_at(draft.crd, place)) is None:
            return None
        if not (patch := patch_between(made, wanted)):
            return None
        # What encloses this value is patched only for what is left.
        made.clear()
        made.update(wanted)
        # The annotation of a section is in its class statement, which comes before the constants.
        is_early = place.path[3] in ("spec", "status") and "properties" not in place.path[4:]
        if len(text := value(patch)) <= _MAX_INLINE_PATCH or is_early:
            return text
        if text not in self._constants:
            self._constants[text] = self.names.claim(constant_case(place.name))
        return self._constants[text]
