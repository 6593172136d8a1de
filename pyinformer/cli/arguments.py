"""An argument parser that never silently ignores a value."""

import argparse
from typing import Any


class _StoreOnce(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(self, "was given twice, but takes only one value")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """Refuses a second value for a flag, where argparse would keep the last.

    A flag for which a later value plainly overrides an earlier one says `action="store"`.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _StoreOnce)
