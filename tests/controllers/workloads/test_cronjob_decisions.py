"""Schedules, which run is due, and when a finished Job goes."""

import asyncio
import random
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from batch_objects import cronjob, finished, job
from kcm_controllers.lifecycle.ttl_after_finished import seconds_to_live
from kcm_controllers.workloads.cronjob.runs import (
    ScheduleCache,
    Unschedulable,
    beyond_history,
    job_for,
    schedule_of,
    timing_of,
)
from kcm_controllers.workloads.cronjob.schedule import parse_schedule
from pyinformer.client import Invalid
from workloads import with_metadata


def at(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def unix(text):
    return int(at(text).timestamp())


NEW_YORK = "TZ=America/New_York "


@pytest.mark.parametrize(
    ("text", "start", "times"),
    [
        ("*/20 * * * *", "2030-01-01 00:20", ["2030-01-01 00:40", "2030-01-01 01:00"]),
        (
            "50/5 +1 ? * ?",
            "2030-01-01",
            ["2030-01-01 01:50", "2030-01-01 01:55", "2030-01-02 01:50"],
        ),
        ("30 6-16/4 * * 1-5", "2030-01-04 11:00", ["2030-01-04 14:30", "2030-01-07 06:30"]),
        ("0 0 1 Nov-DEC *", "2030-01-01", ["2030-11-01", "2030-12-01", "2031-11-01"]),
        ("0 0 29 2 *", "2030-01-01", ["2032-02-29", "2036-02-29"]),
        # The first of January 2030 is a Tuesday.
        ("0 0 2 * fri", "2030-01-01", ["2030-01-02", "2030-01-04", "2030-01-11"]),
        ("0 0 */10 * fri", "2030-01-10", ["2030-01-11", "2030-01-18", "2030-01-21"]),
        ("0 0 1-31 * fri", "2030-01-01", ["2030-01-02", "2030-01-03"]),
        ("0 0 5,*/1 * fri", "2030-01-01", ["2030-01-04", "2030-01-11"]),
        ("0 0 , * fri", "2030-01-01", ["2030-01-04", "2030-01-11"]),
        ("0 0 * * 1/2", "2030-01-03", ["2030-01-04", "2030-01-07"]),
        ("0 0 31 2 mon", "2030-01-01", ["2030-02-04", "2030-02-11"]),
        ("@hourly", "2030-01-01", ["2030-01-01 01:00"]),
        ("@midnight", "2030-01-01", ["2030-01-02"]),
        ("@weekly", "2030-01-01", ["2030-01-06"]),
        ("@monthly", "2030-01-01", ["2030-02-01"]),
        ("@annually", "2030-01-01", ["2031-01-01"]),
        ("@every 1h30m1.9s", "2030-01-01 00:00:07", ["2030-01-01 01:30:08"]),
        ("@every -5m", "2030-01-01", ["2030-01-01 00:00:01"]),
        ("CRON_TZ=Asia/Tokyo  @daily", "2030-01-01", ["2030-01-01 15:00"]),
        # A time that the clocks skip does not fire; one that they repeat fires twice.
        (
            NEW_YORK + "30 2 * * *",
            "2030-03-09",
            ["2030-03-09 02:30-05:00", "2030-03-11 02:30-04:00"],
        ),
        (
            NEW_YORK + "10,50 1 * * *",
            "2030-11-03 01:00-04:00",
            [f"2030-11-03 01:{m}-0{h}:00" for h in (4, 5) for m in (10, 50)]
            + ["2030-11-04 01:10-05:00"],
        ),
        ("TZ=America/Havana @daily", "2030-03-09 12:00", ["2030-03-11 00:00-04:00"]),
    ],
)
def test_when_a_schedule_fires(text, start, times):
    schedule, last = parse_schedule(text, UTC), unix(start)
    for expected in map(unix, times):
        assert schedule.next(last, last) == expected
        assert (schedule.latest(last, expected - 1), schedule.latest(last, expected)) == (
            None,
            expected,
        )
        last = expected


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Dublin", "2030-03-31 01:00"),
        ("Europe/Dublin", "2030-10-27 01:00"),
        ("Australia/Lord_Howe", "2030-04-06 15:00"),
        ("Australia/Lord_Howe", "2030-10-05 15:30"),
        ("Antarctica/Troll", "2030-10-27 01:00"),
    ],
)
def test_around_a_clock_change_it_fires_when_the_clock_matches(zone, change):
    zone, change = ZoneInfo(zone), unix(change)
    schedule = parse_schedule("0,20,45 * * * *", zone)
    minutes = range(change - 5 * 3600, change + 5 * 3600, 60)
    assert len({datetime.fromtimestamp(m, zone).utcoffset() for m in minutes}) == 2
    fires = [m for m in minutes if datetime.fromtimestamp(m, zone).minute in (0, 20, 45)]
    for now in range(fires[0], fires[-1], 300):
        assert schedule.next(0, now) == min(m for m in fires if m > now)
        assert schedule.latest(0, now) == max(m for m in fires if m <= now)
        for due in (m for m in fires if m > now):
            count = sum(now < m <= due for m in fires)
            assert schedule.fired_over(count - 1, now, due)
            assert not schedule.fired_over(count, now, due)


def test_without_a_zone_the_process_has_its_own(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "XXX-9")
            time.tzset()
            schedule, zone = schedule_of(cronjob("@daily"))
            assert (schedule.next(0, unix("2030-01-01")), zone) == (unix("2030-01-01 15:00"), UTC)
    finally:
        time.tzset()


async def test_cronjobs_share_a_parsed_schedule_until_the_last_one_drops_it():
    cache = ScheduleCache()
    first, second = (with_metadata(cronjob("@daily"), name=name) for name in "ab")
    parsed = await cache.of(first)
    assert await cache.of(second) is parsed
    cache.forget(first.key)
    assert await cache.of(second) is parsed
    assert await cache.of(with_metadata(cronjob("@hourly"), name="b")) != parsed
    assert await cache.of(first) is not parsed


async def test_the_grammar_is_the_servers(client, namespace):
    terms = (
        "* ? , 0 1 6 7 12 13 23 24 31 32 59 60 +3 007 -1 1- 1-5 5-1 1-2-3 *-5 ?-x-y */2 */0 "
        "*/+2 ?/3 2/3 1-5/99 1/2/3 1/ /2 1,,2 *,9 jan DEC Sun mon-FRI sat-sun monday L 1#2 ٣ "
        "1.0 1_0 "
    )
    texts = [
        " ".join(["*"] * i + [term] + ["*"] * (4 - i)) for term in terms.split() for i in range(5)
    ]
    choose = random.Random(5).choice
    texts += [
        " ".join(choose(["*", "1", "?", "1-5", "*/2", ",", "7"]) for _ in range(5))
        for _ in range(20)
    ]
    texts += [
        "* * * *",
        "* * * * * *",
        " *\t* *  * *\r\n",
        "@Daily",
        "@daily ",
        " @daily",
        "@reboot",
    ]
    texts += ["@yearly", "@every", "@every 5", "@every 0", "@every 1d", "@every  1h", "@every .5h"]

    async def disagrees(text):
        try:
            await client.create(with_metadata(cronjob(text), namespace=namespace), dry_run=True)
        except Invalid:
            accepted = False
        else:
            accepted = True
        try:
            parse_schedule(text, UTC).next(0, 0)
        except ValueError:
            return accepted
        return not accepted

    verdicts = await asyncio.gather(*map(disagrees, texts))
    assert [text for text, wrong in zip(texts, verdicts, strict=True) if wrong] == []


def timing(schedule, last, now, **spec):
    stored = cronjob(schedule, **{"timeZone": "UTC", **spec}).merge(
        {
            "metadata": {"creationTimestamp": at("2030-01-01")},
            "status": {"lastScheduleTime": last and at(last)},
        }
    )
    return timing_of(stored, schedule_of(stored).schedule, at(now))


@pytest.mark.parametrize(
    ("schedule", "last", "now", "deadline", "due", "many", "wait"),
    [
        ("@hourly", None, "2030-01-01 00:59", None, None, False, 60),
        ("@hourly", None, "2030-01-01 01:00", None, "2030-01-01 01:00", False, 3600),
        ("@hourly", "2030-01-01 01:00", "2030-01-01 01:00", None, None, False, 3600),
        ("@hourly", None, "2030-01-05 04:30", None, "2030-01-05 04:00", False, 1800),
        ("@hourly", None, "2030-01-05 05:30", None, "2030-01-05 05:00", True, 1800),
        ("* * * * *", "1970-01-01", "2030-01-01", None, "2030-01-01", True, 60),
        ("@hourly", None, "2031-01-01 00:10", 601, "2031-01-01", False, 3000),
        ("@hourly", None, "2031-01-01 00:10", 600, None, False, 3000),
        ("@hourly", None, "2030-01-01 01:10", 2**63 - 1, "2030-01-01 01:00", False, 3000),
        (
            "30 6-16/4 * * 1-5",
            "2030-01-02 06:30",
            "2030-01-07 06:00",
            None,
            "2030-01-04 14:30",
            False,
            1800,
        ),
        ("0,1 3 * * *", None, "2030-01-03 02:00", None, "2030-01-02 03:01", False, 3600),
        (
            "@every 6h",
            "2030-01-01 01:07",
            "2030-01-02 02:07",
            None,
            "2030-01-02 01:07",
            False,
            18000,
        ),
        (
            "@every 6h",
            "2030-01-01 01:07",
            "2030-01-02 01:08",
            300,
            "2030-01-02 01:07",
            False,
            21540,
        ),
        ("@every 6h", "2030-01-01 01:07", "2030-01-02 02:07", 300, None, False, 18000),
        # The clock was set back.
        ("@hourly", "2030-01-01 05:00", "2030-01-01 03:00", None, None, False, 10800),
        ("@every 1h", "2030-01-01 05:00", "2030-01-01 03:00", None, None, False, 10800),
    ],
)
def test_what_is_due(schedule, last, now, deadline, due, many, wait):
    found = timing(schedule, last, now, startingDeadlineSeconds=deadline)
    assert found == (due and at(due), many, pytest.approx(wait + 0.1))


@pytest.mark.parametrize(
    ("schedule", "zone", "reason"),
    [
        ("@daily", "Mars/Olympus", "UnknownTimeZone"),
        ("@daily", "../../etc/passwd", "UnknownTimeZone"),
        ("@daily", "Europe", "UnknownTimeZone"),
        ("TZ=Mars/Olympus @daily", "UTC", "UnparseableSchedule"),
        ("TZ=UTC", "UTC", "UnparseableSchedule"),
        ("9" * 5000 + " * * * *", "UTC", "UnparseableSchedule"),
        ("0 0 30 2 *", "UTC", "InvalidSchedule"),
        (", * * * *", "UTC", "InvalidSchedule"),
        ("* * , * *", "UTC", "InvalidSchedule"),
    ],
    ids=range(9),
)
def test_what_cannot_be_scheduled(schedule, zone, reason):
    with pytest.raises(Unschedulable, match=reason):
        timing(schedule, None, "2030-01-02", timeZone=zone)


def test_unknown_fields_reach_the_job():
    owner = with_metadata(cronjob("@daily", jobTemplate={"spec": {"novel": 1}}), uid="u")
    made = job_for(owner, at("1970-01-02"), UTC)
    assert (made.name, made.spec.to_dict()["novel"]) == ("tick-1440", 1)


NOW = at("2030-01-01")


def ended(name, outcome, age=0, **spec):
    return job(name, **spec).merge({"status": finished(outcome, NOW - timedelta(seconds=age))})


@pytest.mark.parametrize(
    ("successes", "failures", "doomed"),
    [(None, None, ""), (5, 1, ""), (3, 1, "c"), (2, 0, "caf"), (0, None, "cabd")],
)
def test_history(successes, failures, doomed):
    jobs = [
        ended("d", "Complete").merge({"status": {"startTime": None}}),
        ended("b", "Complete", 1),
        ended("a", "Complete", 1),
        ended("c", "Complete", 2),
        with_metadata(ended("going", "Complete", 3), deletionTimestamp=NOW),
        ended("f", "Failed"),
        job("running"),
    ]
    owner = cronjob("@daily", successfulJobsHistoryLimit=successes, failedJobsHistoryLimit=failures)
    assert [each.name for each in beyond_history(owner, jobs)] == list(doomed)


@pytest.mark.parametrize(
    ("subject", "left"),
    [
        (ended("a", "Complete", 10), None),
        (job(ttlSecondsAfterFinished=0), None),
        (ended("a", "Complete", 10, ttlSecondsAfterFinished=30), 20),
        (ended("a", "Failed", 30, ttlSecondsAfterFinished=30), 0),
        (ended("a", "Failed", -5, ttlSecondsAfterFinished=0), 5),
        (job(ttlSecondsAfterFinished=0).merge({"status": finished("Failed", None)}), None),
        (
            with_metadata(ended("a", "Failed", ttlSecondsAfterFinished=0), deletionTimestamp=NOW),
            None,
        ),
    ],
)
def test_time_to_live(subject, left):
    assert seconds_to_live(subject, NOW) == left
