"""`assert_resilient`."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

from pyinformer.client import Client
from pyinformer.testing.control_plane.control_plane import ControlPlane
from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.operators import Command, ForkServer, ManagerOperator, Operator
from pyinformer.testing.perturbation.report import Deviation, ResilienceReport, indented
from pyinformer.testing.perturbation.run import Scenario, Step
from pyinformer.testing.perturbation.search import Choices, Search


def _print(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def assert_resilient(
    plane: ControlPlane,
    operator: str | Sequence[str | Path],
    steps: Sequence[Step],
    *,
    budget: int | None = None,
    seed: int = 0,
    only: str | Sequence[str] = (),
    skip: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    patience: float | None = None,
    controllers: Sequence[str] | None = None,
    beside: Callable[[Client], AbstractAsyncContextManager[object]] | None = None,
    user: str | None = None,
    progress: Callable[[str], object] = _print,
) -> ResilienceReport:
    """Play the steps calmly, and then once for each fault that could meet them.

    Raises `AssertionError` if a fault leaves another state than the calm runs did, or has an object
    deleted or made twice that they kept. All of it happens on a copy of `plane`.

    `operator` is "module[:name]", as for `pyinformer run`, or a command line as a list. A command
    finds its kubeconfig in KUBECONFIG and in place of `{kubeconfig}`, and is `user` if that is
    given. Each step is `async def step(client, namespace)`.

    `only` and `skip` choose plans by their ids. `budget` is the most plans to run, which `seed`
    picks. `ignore` names fields that may differ, such as "Web.status.attempts". `patience` is the
    most seconds for which the operator may be silent while it has work left.

    `controllers` are those of kcm's that run beside the operator. The default is all of them under
    `kube_controllers`, and otherwise the garbage collector. `beside(client)` is entered on the
    copy, for whatever else the operator needs.
    """
    __tracebackhide__ = True
    _check(plane, operator, steps, budget, patience, user)
    choices = Choices(
        only=_listed(only), skip=_listed(skip), ignore=_listed(ignore), budget=budget, seed=seed
    )
    progress("copying the control plane")
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        cluster = await enter(Cluster.copy_of(plane))
        tested: Operator
        if isinstance(operator, str):
            server = await enter(ForkServer.running(cluster.plane))
            tested = await enter(ManagerOperator.installed(server, operator))
        else:
            tested = Command(cluster, operator, user)
        tested.patience = patience or tested.patience
        await enter(cluster.with_controllers(None if controllers is None else _listed(controllers)))
        if beside is not None:
            await enter(beside(cluster.admin))
        report = await examine(Scenario(cluster, tested, list(steps)), choices, progress)
    if report.failed:
        raise AssertionError("\n\n".join([*report.failed.values(), f"{report}."]))
    return report


async def examine(
    scenario: Scenario, choices: Choices, progress: Callable[[str], object]
) -> ResilienceReport:
    """Raises only if the scenario fails with no fault at all."""
    __tracebackhide__ = True
    try:
        report = await Search(scenario, choices, progress).run()
    except Deviation as calm:
        when = f"in {scenario.title(calm.at - 1)}" if calm.at else "before the first step"
        account = (
            f"With no fault at all, {calm.when or when}:\n{indented(calm.lines)}\n{calm.evidence}"
        )
        raise AssertionError(account.strip()) from calm.__cause__
    progress(str(report))
    return report


def _listed(words: str | Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _check(
    plane: object,
    operator: object,
    steps: object,
    budget: object,
    patience: float | None,
    user: str | None,
) -> None:
    if not isinstance(plane, ControlPlane):
        raise TypeError("the first argument is a ControlPlane, such as the fixture kube_plane")
    words = operator if isinstance(operator, list | tuple) else [operator]
    if isinstance(operator, Path) or not (
        words and words[0] and all(isinstance(word, str | Path) for word in words)
    ):
        raise TypeError(
            'the operator runs as a process, so give its name, as in "my_operator:manager", '
            "or a command line as a list"
        )
    if isinstance(operator, str) and user is not None:
        raise ValueError("user is for a command line; a manager runs as its ServiceAccount")
    if not isinstance(steps, Sequence) or not steps:
        raise TypeError("the steps are a list of one or more `async def step(client, namespace)`")
    for number, step in enumerate(steps, 1):
        if inspect.iscoroutine(step):
            step.close()
        try:
            inspect.signature(step).bind(None, None)
        except TypeError:
            raise TypeError(
                f"step {number} must be an `async def step(client, namespace)`"
            ) from None
    if budget is not None and not (isinstance(budget, int) and budget >= 1):
        raise ValueError("the budget is a number of plans, and at least 1")
    if patience is not None and not 0 < patience < math.inf:
        raise ValueError("patience must be a positive number of seconds")
