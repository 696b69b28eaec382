import numpy as np
import pytest

from ranon.judge.statistics import (
    independent_interval,
    median_interval,
    noise_findings,
    summarise_latency,
    t_975,
)
from tests.support.timings import autocorrelated


@pytest.fixture
def random():
    return np.random.default_rng(7)


def test_summary_of_known_samples():
    latency = summarise_latency(list(range(101, 0, -1)), "inference call")
    assert (latency.basis, latency.scope, latency.count) == ("samples", "inference call", 101)
    assert (latency.min, latency.median, latency.mean, latency.max) == (1, 51, 51, 101)
    assert (latency.p90, latency.p99) == (91, 100)
    assert latency.stdev == pytest.approx(29.3002, abs=1e-4)
    assert latency.histogram.counts == [5] * 19 + [6]


def test_what_cannot_be_known_is_null():
    assert summarise_latency([], "call").median is None
    one = summarise_latency([2.0, float("nan"), float("inf"), -1.0, 1e200], "call")
    assert (one.count, one.median, one.stdev, one.median_ci95) == (1, 2.0, None, None)
    assert summarise_latency(range(1, 20), "call").median_ci95 is None


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_equal_samples(value):
    latency = summarise_latency([value] * 50, "call")
    assert (latency.mean, latency.median_ci95, latency.histogram.counts) == (value, (value, value), [50])
    assert noise_findings([value] * 50) == []


@pytest.mark.parametrize("count", [8, 1000])
def test_one_outlier_does_not_flatten_the_histogram(random, count):
    histogram = summarise_latency([*random.normal(5, 0.1, count), 900], "call").histogram
    assert histogram.high < 6
    assert (len(histogram.counts), sum(histogram.counts), histogram.above) == (20, count, 1)


@pytest.mark.parametrize(("freedom", "tabled"), [(3, 3.182), (4, 2.776), (10, 2.228), (120, 1.980)])
def test_t_agrees_with_the_tables(freedom, tabled):
    assert t_975(freedom) == pytest.approx(tabled, rel=0.002)


@pytest.mark.parametrize(("count", "correlation"), [(20, 0), (200, 0.7), (1000, 0.9)])
def test_interval_covers_the_true_median(random, count, correlation):
    runs = np.exp(0.1 * autocorrelated(random, 1000, count, correlation))
    low, high = np.transpose([median_interval(run) for run in runs])
    # 95%, less three standard errors of 1,000 trials.
    assert np.mean((low <= 1) & (high >= 1)) >= 0.929
    assert np.mean(high - low) < 1.6 * 2 * 1.96 * np.median(runs, axis=1).std()
    if correlation:
        assert np.mean([low <= 1 <= high for low, high in map(independent_interval, runs)]) < 0.75


@pytest.mark.parametrize(
    ("level", "said"),
    [
        (np.linspace(10, 14, 400), "heating up"),
        (np.repeat([15, 10], [100, 300]), "warm-up"),
        (np.tile([10, 10, 10, 16], 100), "two modes: 75%"),
        (np.tile([10, 16, 16, 16, 16], 80), "two modes: 20%"),
        (np.repeat([10, 16, 10], [150, 100, 150]), "two modes: 75%"),
        (np.tile(np.linspace(6, 14, 40), 10), "varied widely"),
    ],
)
def test_noise_is_named(random, level, said):
    (finding,) = noise_findings(level * random.lognormal(0, 0.02, 400))
    assert finding.code == "noisy-timing"
    assert said in finding.message


@pytest.mark.parametrize(("median", "spread"), [(0.015, 0.3), (0.4, 0.06), (30, 0.03)])
def test_healthy_runs_raise_nothing(random, median, spread):
    runs = median * np.exp(spread * autocorrelated(random, 50, 500, 0.5))
    runs[random.random(runs.shape) < 0.03] *= 8  # Interrupts.
    assert [finding for run in runs for finding in noise_findings(run.round(3))] == []


def test_few_samples_are_noted():
    assert [finding.code for finding in noise_findings([1, 9, 3])] == ["few-samples"]
