import logging

import pytest

from informing import warnings_in
from pyinformer.api.meta.v1 import Status
from pyinformer.cache.retries import Retries
from pyinformer.client import Forbidden, Gone, TooManyRequests, TransportError

CUT, FORBIDDEN, GONE = TransportError("cut"), Forbidden(Status(code=403)), Gone(Status(code=410))


def test_backoff_doubles_up_to_thirty_seconds_and_starts_over_after_progress():
    retries = Retries("pods")
    for longest in [0.8, 1.6, 3.2, 6.4, 12.8, 25.6] + [30] * 1100:
        assert longest / 2 <= retries.failed(FORBIDDEN) <= longest
    assert retries.failed(TooManyRequests(Status(code=429), retry_after=90)) == 90
    retries.recovered()
    assert retries.failed(FORBIDDEN) <= 0.8


@pytest.mark.parametrize("error", [CUT, GONE])
def test_one_cut_or_expiry_is_routine(error, caplog):
    retries = Retries("pods")
    assert (retries.failed(error), warnings_in(caplog)) == (0, [])
    assert retries.failed(error) > 0


def test_the_expiry_that_ends_an_outage_does_not_wait_out_its_backoff():
    retries = Retries("pods")
    assert 2 <= [retries.failed(CUT) for _ in range(8)][-1] <= 4
    assert retries.failed(GONE) == 0


def test_each_cause_is_logged_once_in_an_outage(caplog):
    caplog.set_level(logging.INFO)
    retries = Retries("pods")
    for error in [FORBIDDEN, CUT] * 10:
        retries.failed(error)
    retries.recovered()
    retries.recovered()
    assert caplog.messages == [
        "cannot watch pods, retrying: HTTP 403",
        "cannot watch pods, retrying: cut",
        "watching pods again",
    ]


def test_a_server_that_is_starting_does_not_inherit_the_outages_backoff():
    retries = Retries("pods")
    for _ in range(20):
        retries.failed(CUT)
    assert retries.failed(FORBIDDEN) <= 1.6
