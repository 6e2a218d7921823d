"""Retry policies: exponential backoff, and bisection of a failed batch."""

from collections.abc import Callable, Iterator
from datetime import timedelta


def compute_backoff(failure_count: int, *, initial_s: float, max_s: float) -> timedelta:
    """Returns `initial_s` after the first failure and doubles it for each further one, up to `max_s`.

    >>> [compute_backoff(count, initial_s=5, max_s=30).seconds for count in (1, 2, 3, 4, 10_000)]
    [5, 10, 20, 30, 30]
    """
    return timedelta(seconds=min(initial_s * 2 ** min(failure_count - 1, 32), max_s))


def process_with_bisection[Item, Result](
    items: list[Item], process: Callable[[list[Item]], Result], affects_all_items: Callable[[Exception], bool]
) -> Iterator[tuple[list[Item], Result | Exception]]:
    """Yields consecutive parts of `items`, each with its result or error, so that one bad item fails alone.

    A part that fails is halved and retried, unless `affects_all_items(error)`. `process` must be atomic.

    >>> for part, result in process_with_bisection([1, 2, "3", 4], sum, lambda error: False):
    ...     print(part, type(result).__name__)
    [1, 2] int
    ['3'] TypeError
    [4] int
    """
    result: Result | Exception
    try:
        result = process(items)
    except Exception as error:
        result = error
    if isinstance(result, Exception) and len(items) > 1 and not affects_all_items(result):
        middle = len(items) // 2
        yield from process_with_bisection(items[:middle], process, affects_all_items)
        yield from process_with_bisection(items[middle:], process, affects_all_items)
    else:
        yield items, result
