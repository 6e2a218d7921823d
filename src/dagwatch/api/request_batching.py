"""Request batching: concurrent requests with the same key share one handler call."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastapi.concurrency import run_in_threadpool

type BatchHandler[Item, Result] = Callable[[list[Item]], Sequence[Result | Exception]]

MAX_BATCH_BYTES = 4 * 2**20
# After a batch, wait up to this long for its clients' next requests to join the next batch.
LINGER_S = 0.004


@dataclass
class _PendingItem:
    item: Any
    byte_count: int
    future: asyncio.Future[Any]


@dataclass
class _BatchQueue:
    pending_items: deque[_PendingItem] = field(default_factory=deque)
    expected_count: int = 0
    is_full: asyncio.Event = field(default_factory=asyncio.Event)
    consumer_task: asyncio.Task[None] | None = None


_queues: dict[Hashable, _BatchQueue] = {}


async def submit_to_batch[Item, Result](
    key: Hashable, handler: BatchHandler[Item, Result], item: Item, byte_count: int = 0
) -> Result:
    """Call `handler` in a thread with `item` and the other items queued under `key`, and return the result for `item`.

    `handler` returns one result or error per item, and starts after every item of its batch has arrived. An error that
    it raises fails the whole batch.
    """
    loop = asyncio.get_running_loop()
    if (queue := _queues.get((loop, key))) is None:
        queue = _queues[loop, key] = _BatchQueue()
        queue.consumer_task = loop.create_task(_consume_queue((loop, key), queue, handler))
    future: asyncio.Future[Result] = loop.create_future()
    queue.pending_items.append(_PendingItem(item, byte_count, future))
    if len(queue.pending_items) >= queue.expected_count:
        queue.is_full.set()
    return await future


async def _consume_queue(key: Hashable, queue: _BatchQueue, handler: BatchHandler[Any, Any]) -> None:
    try:
        while queue.pending_items:
            batch = [queue.pending_items.popleft()]
            byte_count = batch[0].byte_count
            while (
                queue.pending_items
                and (byte_count := byte_count + queue.pending_items[0].byte_count) <= MAX_BATCH_BYTES
            ):
                batch.append(queue.pending_items.popleft())
            await _run_batch(batch, handler)
            queue.expected_count = len(batch) + len(queue.pending_items)
            if queue.expected_count > 1:
                queue.is_full.clear()
                timer = asyncio.get_running_loop().call_later(LINGER_S, queue.is_full.set)
                await queue.is_full.wait()
                timer.cancel()
    finally:
        del _queues[key]


async def _run_batch(batch: list[_PendingItem], handler: BatchHandler[Any, Any]) -> None:
    try:
        results = await run_in_threadpool(handler, [pending.item for pending in batch])
    except Exception as error:
        results = [error] * len(batch)
    for pending, result in zip(batch, results, strict=True):
        if pending.future.cancelled():
            continue
        if isinstance(result, Exception):
            pending.future.set_exception(result)
        else:
            pending.future.set_result(result)
