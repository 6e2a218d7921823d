"""Sends a bounded number of concurrent requests to Airflow."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from dagwatch.connectors.airflow.client import AirflowError

# Airflow 2 has four web workers by default.
THREAD_COUNT = 4


def fetch_in_parallel[T, R](fetch: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R | AirflowError]]:
    """Yields (item, result or error) in input order. At most 2 * THREAD_COUNT results are held in memory."""
    pending_items = iter(items)
    in_flight: deque[tuple[T, Future[R]]] = deque()
    pool = ThreadPoolExecutor(THREAD_COUNT, "airflow")
    try:
        while True:
            next_items = islice(pending_items, 2 * THREAD_COUNT - len(in_flight))
            in_flight += [(item, pool.submit(fetch, item)) for item in next_items]
            if not in_flight:
                return
            item, future = in_flight.popleft()
            try:
                result: R | AirflowError = future.result()
            except AirflowError as error:
                result = error
            yield item, result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
