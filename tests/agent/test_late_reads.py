"""On a busy board any read may be late. That must not turn a counter into one that could not be read."""

import threading

from tests.support.sensors import sampler_of


def test_a_read_that_is_late_at_a_window_s_edge_is_not_a_failed_one(monkeypatch):
    monkeypatch.setattr("ranon_agent.channel.PATIENCE_S", 60.0)
    overtaken = threading.Event()

    def late():
        overtaken.wait(30)
        return 7.0

    def last():
        overtaken.set()  # Only a thread that took over from the stuck one gets here.
        return 1.0

    with sampler_of(60, late=late, last=last) as (sampler, rows):
        sampler.sample_now()
        sampler.sample_now()
    assert None not in [row[1] for row in rows]
    assert (rows[-1][1], sampler.errors()) == (7.0, ["", ""])
