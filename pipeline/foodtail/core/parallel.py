"""An order-preserving map on a thread pool, which prefetches ahead of its consumer."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

THREAD_COUNT = min(os.cpu_count() or 1, 16)


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], batch_size: int
) -> Iterator[list[tuple[Item, Result]]]:
    """Yield batches of (item, function(item)) in order, while computing later batches."""
    remaining = iter(items)
    pending: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        while True:
            free_slots = 2 * batch_size + THREAD_COUNT - len(pending)
            pending.extend(
                (item, pool.submit(function, item)) for item in islice(remaining, free_slots)
            )
            if not pending:
                return
            batch = [pending.popleft() for _ in range(min(batch_size, len(pending)))]
            yield [(item, future.result()) for item, future in batch]
