"""The agent's sampler, on sensors that are plain functions."""

import itertools
import json
import socket
import threading

from ranon.board.sensors import COMMON_SENSORS
from ranon_agent import watcher
from tests.support.jobs import wait_until
from tests.support.sensors import plain_sampling, sampler_of


def test_a_hung_sensor_is_unknown_holds_up_no_other_and_comes_back():
    answers, count = threading.Event(), itertools.count(1)
    answers.set()
    with sampler_of(0.01, stuck=lambda: answers.wait() and 5.0, quick=lambda: float(next(count))) as (
        sampler,
        rows,
    ):
        sampler.sample_now()
        sampler.start()
        answers.clear()
        wait_until(lambda: rows[-1][1] is None, "the sensor to be given up")
        assert "no answer" in sampler.errors()[0]
        reads = next(count)
        wait_until(lambda: sampler.latest()["quick"] > reads + 10, "the other sensor to be read")
        answers.set()
        wait_until(lambda: sampler.latest()["stuck"] == 5.0, "the sensor to come back")


def test_a_sensor_that_raises_is_none_with_its_reason():
    with sampler_of(1, broken=lambda: 1 / 0, fine=lambda: 2.0) as (sampler, rows):
        sampler.sample_now()
        assert rows[-1][1:] == [None, 2.0]
        assert sampler.errors() == ["division by zero", ""]


def test_a_costly_sensor_is_read_less_often_but_always_at_an_edge():
    reads = []
    with sampler_of(0.005, min_interval_s=3600, costly=lambda: reads.append(1) or 1.0) as (sampler, rows):
        sampler.start()
        wait_until(lambda: len(rows) > 10, "rows")
        assert len(reads) == 1
        sampler.sample_now()
        assert len(reads) > 1


def test_rows_that_nobody_takes_are_dropped_and_counted(monkeypatch):
    monkeypatch.setattr(watcher, "_BACKLOG_ROWS", 5)
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile() as events:
        watching = watcher.Watcher(plain_sampling(COMMON_SENSORS[:1]), theirs.fileno())
        for _ in range(19):
            watching.sampler.sample_now()
        watching.enter("end")
        watching.sampler.stop()
        event = json.loads(events.readline())
    assert (len(json.loads(event["rows"])), event["dropped_rows"]) == (5, 15)
