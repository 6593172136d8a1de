"""What `pyinformer dev` shows. Its two processes write to the same terminal."""

import logging
import traceback
from pathlib import Path

from rich.console import Console

from pyinformer.cli.explain import span
from pyinformer.cli.log_formats import TextFormatter, one_line
from pyinformer.runtime.observe.explain import explained
from pyinformer.runtime.observe.trace import Trace, TraceEntry
from pyinformer.testing.logged_failures import missing_permission

_LIBRARY = Path(__file__).parents[2]
_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str, style: str | None = None) -> None:
    _console.print(text, style=style)


def step(text: str) -> None:
    say(f"· {one_line(text)}", "dim")


def show_reconcile(trace: Trace, entry: TraceEntry) -> None:
    seen = explained(trace, entry)
    has_failed = seen.result.startswith("failed")
    heading = f"{seen.at.astimezone():%H:%M:%S} {seen.kind} {seen.key}"
    if seen.controller != seen.kind.lower():
        heading += f", by {seen.controller}"
    outcome = f"{heading}: {seen.result} ({span(seen.ran_seconds)})"
    say(one_line(outcome), "red" if has_failed else "green")
    for trigger in seen.triggers:
        say(one_line(f"  trigger  {trigger}"), "dim")
    for write in seen.writes:
        say(one_line(f"  write    {write}"))


def show_error(error: BaseException) -> None:
    """Shows the traceback from the user's first frame on. A syntax error has no frames left."""
    frames = error.__traceback__
    while frames is not None:
        file = frames.tb_frame.f_code.co_filename
        if not (Path(file).is_relative_to(_LIBRARY) or "importlib" in file):
            break
        frames = frames.tb_next
    say("".join(traceback.format_exception(type(error), error, frames)).rstrip(), "red")


class AdvisingFormatter(TextFormatter):
    """Follows a refusal by RBAC with the `Permission` that would allow the request."""

    last_error: BaseException | None = None
    """The latest error whose traceback is in the log already."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.exc_info:
            self.last_error = record.exc_info[1]
        line, advice = super().formatMessage(record), missing_permission(record.message)
        return line if advice is None else f"{line}\n  {one_line(advice)}"
