"""A sample of what `make perturb` does to kcm."""

import pytest

from kcm.catalogue import CATALOGUE
from pyinformer.testing import ControlPlane
from tests.perturbation.trials import KCM, play


def test_every_controller_has_a_scenario():
    tested = {alias for scenario in KCM.values() for alias in scenario.tested}
    assert tested == {entry.alias for entry in CATALOGUE if not entry.waits_for_kinds}


@pytest.mark.parametrize("name", ["statefulset"])
async def test_a_seeded_sample_of_plans(name):
    async with ControlPlane(scheduler=False) as plane:
        report = await play(plane, KCM[name], print, only=["*"], skip=["restore"], budget=8, seed=1)
    assert (report.failed, len(report.passed) > 4) == ({}, True)
