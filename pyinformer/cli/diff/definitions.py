"""What an operator's CRDs would do to the installed ones, and to the objects stored under those."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli.diff.changes import change_between
from pyinformer.cli.diff.findings import Findings, Problem, Risk
from pyinformer.cli.diff.misfits import Misfit, Schema, misfits
from pyinformer.cli.diff.secret_values import SecretValues
from pyinformer.client import Client, Invalid, NotFound, retry_on_conflict

_MAX_EXAMPLES = 3


async def compare_definition(
    client: Client,
    wanted: CustomResourceDefinition,
    converts: bool,
    findings: Findings,
    advance: Callable[[int], None],
) -> None:
    """`converts` tells whether the operator has conversions for the kind."""
    live, planned = await retry_on_conflict(partial(_dry_run, client, wanted, findings))
    before = None if live is None else live.to_dict()
    if draft := change_between(wanted.resource_type, before, planned.to_dict()):
        findings.definitions.append(change := draft.finished(SecretValues()))
        if live is not None:
            change.risks = await _risks(client, live, planned, converts, advance)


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
    except Invalid as error:
        advice = "; keep that version until `pyinformer migrate` has run" * (
            "storedV" in str(error)
        )
        findings.errors.append(Problem(wanted.name, f"the server refuses it: {error}{advice}"))
        return live, planned


def _schemas(crd: CustomResourceDefinition) -> dict[str, Schema]:
    """Returns the schema of each version that is served or stored."""
    versions: list[dict[str, Any]] = crd.to_dict()["spec"]["versions"]
    return {
        each["name"]: each["schema"]["openAPIV3Schema"]
        for each in versions
        if each.get("served") or each.get("storage")
    }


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
    for version in served:
        targets = {version}
        # Without a conversion, the server stores the same fields under the new version's schema.
        if not converts and version == (_storage(live) if _storage(live) in served else served[0]):
            targets.add(_storage(planned))
        if not (targets := {each for each in targets if new.get(each) != old[version]}):
            continue
        names = live.spec.names
        kind = Unstructured.of(
            f"{live.spec.group}/{version}",
            names.kind,
            plural=names.plural,
            namespaced=live.spec.scope == "Namespaced",
        )
        async for page in client.pages(kind):
            for obj in page:
                for target, misfit in _new_misfits(obj.to_dict(), old[version], new, targets):
                    risk = risks.setdefault((target, misfit), Risk(target, *misfit))
                    risk.objects += 1
                    risk.examples = [*risk.examples, obj.key][:_MAX_EXAMPLES]
            advance(len(page))
    return [risks[key] for key in sorted(risks)]


def _new_misfits(
    obj: dict[str, Any], old: Schema, new: dict[str, Schema], targets: set[str]
) -> list[tuple[str, Misfit]]:
    gone = {Misfit("apiVersion", "refuse", "names a version that is no longer served")}
    known = misfits(obj, old)
    return [
        (target, misfit)
        for target in targets
        for misfit in (misfits(obj, new[target]) - known if target in new else gone)
    ]
