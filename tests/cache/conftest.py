import pytest

from informing import FedInformer, running


@pytest.fixture
async def fed():
    async with running(FedInformer()) as informer:
        yield informer


@pytest.fixture
def short_slices(monkeypatch):
    """Every step of paced work uses up its slice, however fast the machine is."""
    monkeypatch.setattr("pyinformer._async.pacing._SLICE_SECONDS", -1)
