"""What an operator's CRDs would do to the installed ones, and to the objects stored under those."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli.diff.changes import change_between
from pyinformer.cli.diff.findings import Findings, Problem, Risk
from pyinformer.cli.diff.misfits import Misfit, Schema, misfits
from pyinformer.cli.diff.secret_values import SecretValues
from pyinformer.client import ApiError, Client, Forbidden, Invalid, NotFound, retry_on_conflict

_MAX_EXAMPLES = 3
_STILL_STORED = Misfit("apiVersion", "refuse", "names a version that is no longer served")
_STILL_MANAGED = Misfit(
    "metadata.managedFields",
    "refuse",
    "names a version that has gone, so applies fail until `pyinformer migrate` has run",
)


async def compare_definition(
    client: Client,
    wanted: CustomResourceDefinition,
    converts: bool,
    findings: Findings,
    advance: Callable[[int], None],
) -> None:
    """`converts` tells whether the operator has conversions for the kind."""
    try:
        live, planned = await retry_on_conflict(partial(_dry_run, client, wanted, findings))
        before = None if live is None else live.to_dict()
        if draft := change_between(wanted.resource_type, before, planned.to_dict()):
            findings.definitions.append(change := draft.finished(SecretValues()))
            if live is not None:
                change.risks = await _risks(client, live, planned, converts, advance)
    except ApiError as error:
        findings.errors.append(Problem(wanted.name, f"it could not be checked: {error}"))


async def _dry_run(
    client: Client, wanted: CustomResourceDefinition, findings: Findings
) -> tuple[CustomResourceDefinition | None, CustomResourceDefinition]:
    """The conversion webhook and the metadata depend on the installation, so they stay."""
    live, planned, write = None, wanted, client.create
    with suppress(NotFound):
        live = await client.get(CustomResourceDefinition, wanted.name)
        ours = {name: getattr(wanted.spec, name) for name in ("names", "scope", "versions")}
        planned, write = live.replace(spec=live.spec.replace(**ours)), client.replace
    try:
        return live, await write(planned, dry_run=True)
    except Forbidden as error:
        if live is None or planned.spec.to_dict() != live.spec.to_dict():
            findings.errors.append(Problem(wanted.name, f"it could not be tried: {error}"))
        return live, planned
    except Invalid as error:
        advice = "; keep that version until `pyinformer migrate` has run" * (
            "storedV" in str(error)
        )
        findings.errors.append(Problem(wanted.name, f"the server refuses it: {error}{advice}"))
        return live, planned


def _schemas(crd: CustomResourceDefinition) -> dict[str, Schema]:
    versions: list[dict[str, Any]] = crd.to_dict()["spec"]["versions"]
    return {each["name"]: each["schema"]["openAPIV3Schema"] for each in versions}


def _storage(crd: CustomResourceDefinition) -> str:
    return next(each.name for each in crd.spec.versions if each.storage)


async def _risks(
    client: Client,
    live: CustomResourceDefinition,
    planned: CustomResourceDefinition,
    converts: bool,
    advance: Callable[[int], None],
) -> list[Risk]:
    old, new, risks = _schemas(live), _schemas(planned), dict[tuple[str, Misfit], Risk]()
    served = [each.name for each in live.spec.versions if each.served]
    stored = live.status.stored_versions
    in_use = {*stored, *(v.name for v in planned.spec.versions if v.served or v.storage)}
    for version in served:
        targets, removed = {version} & in_use & new.keys(), set[str]()
        if version == (_storage(live) if _storage(live) in served else served[0]):
            removed = old.keys() - new.keys()
            # Without a conversion, the server stores the same fields under the new schema.
            targets |= set() if converts else {_storage(planned)}
        changed = {each: new[each] for each in targets if new[each] != old[version]}
        if not (changed or removed):
            continue
        names = live.spec.names
        kind = Unstructured.of(
            f"{live.spec.group}/{version}",
            names.kind,
            plural=names.plural,
            namespaced=live.spec.scope == "Namespaced",
        )
        async for page in client.pages(kind, managed_fields=bool(removed)):
            for obj in page:
                content = obj.to_dict()
                found = _new_misfits(content, old[version], changed)
                for target, misfit in *found, *_uses_of(removed, stored, content):
                    risk = risks.setdefault((target, misfit), Risk(target, *misfit))
                    risk.objects += 1
                    risk.examples = [*risk.examples, obj.key][:_MAX_EXAMPLES]
            advance(len(page))
    return [risks[key] for key in sorted(risks)]


def _new_misfits(
    obj: dict[str, Any], old: Schema, new: dict[str, Schema]
) -> list[tuple[str, Misfit]]:
    known = misfits(obj, old)
    return [(version, each) for version in new for each in misfits(obj, new[version]) - known]


def _uses_of(
    removed: set[str], stored: Sequence[str], obj: dict[str, Any]
) -> Iterator[tuple[str, Misfit]]:
    """An object loses nothing with a version in which it is neither stored nor managed."""
    entries = obj["metadata"].get("managedFields", ())
    managed = {entry["apiVersion"].rpartition("/")[2] for entry in entries}
    for version in removed & {*stored, *managed}:
        yield version, _STILL_STORED if version in stored else _STILL_MANAGED
