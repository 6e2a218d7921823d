import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwatch.domain.anomaly.backtest import replay_durations
from dagwatch.domain.anomaly.thresholds import DAY, HOUR, Rule, learn_thresholds
from dagwatch.domain.anomaly.trend import find_duration_trend

# 5 January 2026.
MONDAY = 20458 * DAY


def make_series(get_baseline, count=150, step=DAY, noise=0.05):
    rng = random.Random(1)
    return [(MONDAY + n * step, get_baseline(n) * rng.lognormvariate(0, noise)) for n in range(count)]


def find_alert_indexes(samples, rule=Rule(), start_index=0):  # noqa: B008
    return [n for n, result in enumerate(replay_durations(samples, rule)) if result.is_new_alert and n >= start_index]


def test_value_is_evaluated_against_previous_values_only():
    assert find_alert_indexes([*make_series(lambda n: 600, 20, noise=0.02), (MONDAY + 20 * DAY, 750)]) == [20]


@pytest.mark.parametrize("value", [2.1, 4, 0.1])
def test_change_below_min_change_does_not_alert(value):
    assert find_alert_indexes([*make_series(lambda n: 2, 20, noise=0), (MONDAY + 20 * DAY, value)]) == []


def test_thresholds_need_eight_values():
    samples = make_series(lambda n: 600, 8)
    assert learn_thresholds(samples[:3], MONDAY, Rule()).reason == "learning, 3 of 8"
    assert learn_thresholds(samples[:7], MONDAY, Rule()).high is None
    assert learn_thresholds(samples, MONDAY, Rule()).high > 600


def test_earlier_outliers_do_not_hide_a_slow_run():
    assert find_alert_indexes(make_series(lambda n: {20: 9000, 30: 20000, 35: 7000, 40: 1100}.get(n, 600), 41)) == [
        20,
        30,
        35,
        40,
    ]


@pytest.mark.parametrize("history", [100, 1000])
@pytest.mark.parametrize(("period", "is_normal"), [(33, False), (8, True)])
def test_long_runs_become_normal_once_they_are_common(history, period, is_normal):
    samples = make_series(lambda n: 1200 * 1.1 ** (n % 5) if n % period == 0 else 600, history)
    thresholds = learn_thresholds(samples, MONDAY + history * DAY, Rule(history=history))
    assert thresholds.is_breached_by(1300) != is_normal


def test_burst_of_slow_runs_stops_alerting_and_later_expires():
    slow_durations = {100: 1200, 102: 1100, 104: 1300, 106: 1200, 108: 1150, 110: 1250, 180: 1200}
    assert find_alert_indexes(make_series(lambda n: slow_durations.get(n, 600), 181)) == [100, 102, 104, 180]


def test_one_hung_run_does_not_set_the_threshold_of_a_high_variance_task():
    samples = make_series(
        lambda n: 90_000 if n == 81 else (800, 1000, 1300, 1700, 2200)[n % 5] if n % 4 == 0 else 600, 100
    )
    assert 2200 < learn_thresholds(samples, MONDAY + 100 * DAY, Rule()).high < 4000


def test_threshold_is_capped_for_durations_from_a_second_to_an_hour():
    rng = random.Random(1)
    assert (
        HOUR
        < learn_thresholds(make_series(lambda n: HOUR ** rng.random(), 100), MONDAY + 100 * DAY, Rule()).high
        < DAY / 2
    )


def test_gradual_slowdown_does_not_raise_its_own_threshold():
    assert find_alert_indexes(make_series(lambda n: {100: 720, 101: 800, 102: 900}.get(n, 600), 103, noise=0.03)) == [
        101
    ]


def test_short_history_gives_under_one_false_alert_in_a_thousand():
    rng = random.Random(3)
    histories = [[(MONDAY + n * DAY, 600 * rng.lognormvariate(0, 0.1)) for n in range(30)] for _ in range(300)]
    assert sum(len(find_alert_indexes(samples)) for samples in histories) < 300 * (30 - 8) / 1000


def test_run_is_compared_with_runs_on_the_same_weekday():
    samples = make_series(lambda n: {63: 2460, 64: 300, 66: 840}.get(n, 840 if n % 7 == 0 else 300), 70)
    assert find_alert_indexes(samples, start_index=21) == [63, 66]
    assert list(replay_durations(samples, Rule()))[63].reason == "42 min; Mondays usually take 14-15 min (last 9)"


def test_run_is_compared_with_runs_in_the_same_hour():
    assert find_alert_indexes(
        make_series(lambda n: 1200 if 8 <= n % 24 < 18 or n == 122 else 400, step=HOUR), start_index=48
    ) == [122]


def test_cycles_longer_than_the_history_are_learned():
    fast_weekends = make_series(lambda n: 300 if n // 24 % 7 > 4 else 900, 24 * 36, HOUR)
    assert find_alert_indexes(fast_weekends, start_index=24 * 14) == []
    month_starts = {27, 55, 86, 116, 147}
    assert find_alert_indexes(make_series(lambda n: 3000 if n in month_starts else 600)) == [27, 55]


def test_bimodal_durations_alert_only_above_the_longer_mode():
    rng = random.Random(2)
    assert find_alert_indexes(
        make_series(lambda n: 4000 if n == 120 else rng.choice([60, 60, 1800])), start_index=30
    ) == [120]


def test_growth_is_tracked_and_a_step_change_alerts_once():
    assert find_alert_indexes(make_series(lambda n: 600 * 1.01**n)) == []
    assert find_alert_indexes(make_series(lambda n: 600 if n < 60 else 1300)) == [60]


def test_return_to_baseline_after_fast_runs_is_not_a_slowdown():
    assert find_alert_indexes(make_series(lambda n: 300 if 60 <= n < 66 else 600)) == []


def test_run_far_below_the_baseline_alerts():
    assert find_alert_indexes(make_series(lambda n: 4 if n == 50 else 1800)) == [50]


def test_sensitivity_and_fixed_limits():
    samples = make_series(lambda n: 780 if n == 30 else 600, 31, noise=0.02)
    assert [find_alert_indexes(samples, Rule(sensitivity)) for sensitivity in ("low", "medium")] == [[], [30]]
    assert find_alert_indexes(samples, Rule(max_s=800)) == []
    assert find_alert_indexes(samples[:3], Rule(max_s=500)) == find_alert_indexes(samples[:3], Rule(min_s=700)) == [0]


@given(st.lists(st.tuples(st.integers(0, 40 * DAY), st.floats(0, 1e9)), min_size=8, max_size=60))
def test_any_history_gives_a_valid_range_with_high_above_the_baseline(samples):
    thresholds = learn_thresholds(sorted(samples), 41 * DAY, Rule())
    assert 0 <= thresholds.low < thresholds.high
    assert thresholds.baseline < thresholds.high


def test_trend_is_distinguished_from_a_step_change_and_weekly_seasonality():
    def is_trend_detected(get_baseline):
        samples = make_series(get_baseline, 90)
        return any(find_duration_trend(samples[:count], 30) for count in range(1, 91))

    assert is_trend_detected(lambda n: (1500 if n % 7 == 0 else 600) * 1.01 ** max(0, n - 60))
    assert not is_trend_detected(lambda n: 1500 if n % 7 == 0 else 600)
    assert not is_trend_detected(lambda n: 600 if n < 50 else 1200)
    assert not is_trend_detected(lambda n: 3 * 1.01**n)


def test_slow_weekend_run_is_not_masked_by_weekdays_or_an_older_level():
    weekends = make_series(lambda n: 600 if n % 7 < 5 or n == 96 else 250)
    assert find_alert_indexes(weekends, start_index=21) == [96]
    assert find_alert_indexes(make_series(lambda n: 1500 if n < 70 or n in (82, 88, 95) else 600, 96)) == [82, 88, 95]
