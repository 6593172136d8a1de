"""Printing the findings of `pyinformer diff` for people."""

import re
from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.style import Style

from pyinformer.api.kinds import object_key
from pyinformer.cli.diff.findings import Change, Findings, Risk

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_EFFECTS = {
    "drop": "would be dropped from",
    "refuse": "would be refused in",
    "unchecked": "could not be checked in",
}
# Names and messages come from the cluster, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

_Line = tuple[str, str]
"""A text and its style."""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _risk(risk: Risk) -> _Line:
    examples = ", ".join(risk.examples) + (", ..." if risk.objects > len(risk.examples) else "")
    where = f"{_EFFECTS[risk.effect]} {_count(risk.objects, 'object')} ({examples})"
    style = "yellow" if risk.effect == "unchecked" else "bold red"
    return f"  {risk.path or 'the object'} {where}: in {risk.version} it {risk.reason}", style


def _change(change: Change) -> Iterator[_Line]:
    title = f"{change.action} {change.kind} {object_key(change.namespace, change.name)}"
    yield title + (f"  ({change.controller}: {change.key})" if change.controller else ""), "bold"
    yield from map(_risk, change.risks)
    if change.restarts_pods:
        yield "  this restarts its pods", "bold yellow"
    yield from ((f"  {line}", _COLOURS.get(line[:1], "")) for line in change.diff)
    yield "", ""


def _summary(findings: Findings) -> str:
    changes = [*findings.definitions, *findings.changes]
    actions = Counter(change.action for change in changes)
    parts = [f"{count:,} to {action}" for action, count in actions.items()] or ["no changes"]
    if restarts := sum(change.restarts_pods for change in changes):
        parts.append(f"{restarts:,} with a restart of pods")
    if at_risk := {(c.name, r.path) for c in changes for r in c.risks if r.effect != "unchecked"}:
        parts.append(f"{_count(len(at_risk), 'stored field')} at risk")
    if findings.errors:
        parts.append(_count(len(findings.errors), "error"))
    if findings.skipped:
        parts.append(f"{len(findings.skipped)} skipped")
    return f"{_count(findings.reconciled, 'object')} reconciled: {', '.join(parts)}."


def _lines(findings: Findings) -> Iterator[_Line]:
    """The CRDs come last, so that thousands of changes do not bury a loss of data."""
    for change in *findings.changes, *findings.definitions:
        yield from _change(change)
    for each in findings.left_behind:
        child = f"{each.kind} {object_key(each.namespace, each.name)}"
        yield f"left: {child} keeps what {each.manager} has set: {', '.join(each.fields)}", "yellow"
    for title, problems, style in [
        ("note", findings.notes, ""),
        ("skipped", findings.skipped, "yellow"),
        ("error", findings.errors, "red"),
    ]:
        yield from ((f"{title}: {each.subject}: {each.reason}", style) for each in problems)
    yield _summary(findings), "bold"


def print_report(findings: Findings) -> None:
    """Rich only decides on the colours, since its layout would take seconds for a long diff."""
    console = Console()
    is_coloured = console.color_system is not None and not console.no_color
    for text, style in _lines(findings):
        plain = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
        print(Style.parse(style).render(plain) if style and is_coloured else plain)
