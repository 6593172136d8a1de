"""The cases. Each module here lists those of one area in `CASES`."""

import pkgutil
from importlib import import_module

from benchmarks.rough.case import Case

BY_AREA: dict[str, list[Case]] = {
    module.name: import_module(f"{__name__}.{module.name}").CASES
    for module in pkgutil.iter_modules(__path__)
}
