"""Measures detection and false positive rates for missed runs, slow runs and duration trends, on seeded simulations.

python -m benchmarks.thresholds [SEED]
"""

import random
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from statistics import fmean, median, stdev
from zoneinfo import ZoneInfo

from dagwatch.domain.anomaly.backtest import replay_durations, replay_freshness
from dagwatch.domain.anomaly.thresholds import DAY, Rule
from dagwatch.domain.anomaly.trend import find_duration_trend

WARM_UP_RUNS = 40
ZONES = ("UTC", "Europe/London", "America/Los_Angeles", "Australia/Sydney", "Asia/Kolkata")

# Name: (days simulated, minutes between candidate times, predicate that selects the times with a run).
CADENCES: dict[str, tuple[int, int, Callable[[datetime], bool]]] = {
    "daily": (400, 1440, lambda timestamp: True),
    "weekdays": (400, 1440, lambda timestamp: timestamp.weekday() < 5),
    "twice a week": (900, 1440, lambda timestamp: timestamp.weekday() in (0, 3)),
    "weekly": (1500, 1440, lambda timestamp: timestamp.weekday() == 2),
    "06:00 and 09:00": (250, 60, lambda timestamp: timestamp.hour in (6, 9)),
    "every 5 hours": (120, 300, lambda timestamp: True),
    "hourly": (40, 60, lambda timestamp: True),
    "office hours": (120, 60, lambda timestamp: timestamp.weekday() < 5 and 9 <= timestamp.hour < 18),
    "office, every 15 min": (45, 15, lambda timestamp: timestamp.weekday() < 5 and 8 <= timestamp.hour < 16),
}

# Name: (hours between runs, function that returns the factor on the baseline duration).
DURATION_PATTERNS: dict[str, tuple[int, Callable[[datetime, int, random.Random], float]]] = {
    "flat": (24, lambda timestamp, i, rng: 1),
    "heavy Mondays": (24, lambda timestamp, i, rng: 2.5 if timestamp.weekday() == 0 else 1),
    "first of the month": (24, lambda timestamp, i, rng: 3 if timestamp.day == 1 else 1),
    "busy daytime": (1, lambda timestamp, i, rng: 2 if 7 <= timestamp.hour < 19 else 1),
    "hourly, quiet weekends": (1, lambda timestamp, i, rng: 0.5 if timestamp.weekday() > 4 else 1),
    "growing": (24, lambda timestamp, i, rng: 1.005**i),
    "two lengths": (24, lambda timestamp, i, rng: 4 if rng.random() < 0.4 else 1),
    "one step": (24, lambda timestamp, i, rng: 2 if i > 200 else 1),
}


def generate_run_times(name: str, zone: str, rng: random.Random) -> Iterator[tuple[float, bool]]:
    """Yields each run's start time, and whether the previous run was skipped."""
    days, minutes, is_due = CADENCES[name]
    first_time = datetime(2025, rng.choice((2, 3, 9, 10)), rng.randint(1, 28), rng.randrange(24), tzinfo=ZoneInfo(zone))
    jitter = rng.uniform(0.002, 0.06) * min(minutes, 600) * 60
    skipped, count = False, 0
    for i in range(days * 1440 // minutes):
        timestamp = first_time + timedelta(minutes=i * minutes)
        if not is_due(timestamp):
            continue
        count += 1
        if count > WARM_UP_RUNS and rng.random() < 0.02:
            skipped = True
        else:
            yield timestamp.timestamp() + rng.expovariate(1 / jitter), skipped
            skipped = False


def format_rates(name: str, results: list[tuple[bool, bool]]) -> str:
    hits = [has_alert for is_injected, has_alert in results if is_injected]
    fp_rate = 1000 * fmean(has_alert for is_injected, has_alert in results if not is_injected)
    return f"{name:24}detected {f'{fmean(hits):.1%}' if hits else '-':>6}  false positives per 1,000 {fp_rate:5.1f}"


def measure_missed_runs(rng: random.Random) -> None:
    print("Skipped runs, from history alone")
    all_results = []
    for name in CADENCES:
        results = []
        for zone in ZONES * 2:
            runs = sorted(generate_run_times(name, zone, rng))
            evaluations = replay_freshness([timestamp for timestamp, _ in runs], Rule())
            results += [
                (skipped, evaluation.is_new_alert) for (_, skipped), evaluation in zip(runs, evaluations, strict=True)
            ][WARM_UP_RUNS:]
        print(format_rates(name, results))
        all_results += results
    print(format_rates("all", all_results))
    random_results = []
    for _ in range(10):
        starts = sorted(rng.uniform(0, 100 * DAY) + 1.74e9 for _ in range(400))
        random_results += [(False, evaluation.is_new_alert) for evaluation in replay_freshness(starts, Rule())]
    print(format_rates("no cadence", random_results))


def measure_slow_runs(rng: random.Random) -> None:
    print("\nRuns made 1.5 to 4 times as long, compared with three standard deviations of the last 100")
    for name, (hours, factor) in DURATION_PATTERNS.items():
        dagwatch_results, stdev_results = [], []
        for _ in range(8):
            baseline_s, noise = rng.uniform(200, 3000), rng.uniform(0.03, 0.15)
            times = [datetime(2025, 1, 1, tzinfo=ZoneInfo("UTC")) + timedelta(hours=i * hours) for i in range(700)]
            is_injected = [i >= WARM_UP_RUNS and rng.random() < 0.02 for i in range(len(times))]
            values = [
                baseline_s
                * factor(timestamp, i, rng)
                * rng.lognormvariate(0, noise)
                * (rng.uniform(1.5, 4) if is_injected[i] else 1)
                for i, timestamp in enumerate(times)
            ]
            samples = [(timestamp.timestamp(), value) for timestamp, value in zip(times, values, strict=True)]
            evaluations = list(replay_durations(samples, Rule()))
            for i in range(WARM_UP_RUNS, len(times)):
                recent_values = values[max(0, i - 100) : i]
                mean = fmean(recent_values)
                dagwatch_results.append((is_injected[i], evaluations[i].is_new_alert))
                stdev_results.append(
                    (is_injected[i], values[i] > 1.1 * mean and values[i] > mean + 3 * stdev(recent_values))
                )
        print(format_rates(name, dagwatch_results), " | ", format_rates("", stdev_results).strip())


def measure_duration_trends(rng: random.Random) -> None:
    print("\nDuration trend of 1% per day, after 60 flat days")
    for noise in (0.03, 0.06, 0.1):
        detection_days, false_positives = [], 0
        for _ in range(100):
            samples = [
                (day_index * DAY, 600 * 1.01 ** max(0, day_index - 60) * rng.lognormvariate(0, noise))
                for day_index in range(120)
            ]
            flagged_days = [
                day_index - 60 for day_index in range(20, 120) if find_duration_trend(samples[: day_index + 1], 30)
            ]
            false_positives += any(day <= 0 for day in flagged_days)
            detection_days.append(min((day for day in flagged_days if day > 0), default=99))
        timely_rate = fmean(days <= 30 for days in detection_days)
        print(
            f"noise {noise:4.0%}: within 30 days {timely_rate:4.0%}, median {median(detection_days):.0f} days; "
            f"{false_positives} of 100 flagged while flat"
        )


if __name__ == "__main__":
    for measure in (measure_missed_runs, measure_slow_runs, measure_duration_trends):
        start_time = time.process_time()
        measure(random.Random(sys.argv[1] if len(sys.argv) > 1 else "1"))
        print(f"({time.process_time() - start_time:.0f} s of CPU)")
