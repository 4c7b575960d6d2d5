"""Batches on several threads. Their results come in order, so no sum depends on how many there are."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tinykiln.graph import Graph
from tinykiln.quantize.traces import batch_size, over_steps, trace_size

_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")
_MOST_THREADS = 4
_MOST_BYTES = 256 << 20
"""Of the batches that are under way."""
_LEAST_LAYER_BYTES = 96 << 10
"""On average. Smaller layers spend their time in Python, where threads only wait for each other."""


def threads_for(graph: Graph, sequence: bool = False) -> int:
    """A recording that a model with state plays must go batch after batch."""
    size = batch_size(graph) * trace_size(graph)
    if (sequence and graph.updates) or size < _LEAST_LAYER_BYTES * over_steps(graph, lambda _: 1):
        return 1
    return max(1, min(os.cpu_count() or 1, _MOST_THREADS, _MOST_BYTES // size))


def in_order(work: Callable[[_Batch], _Result], batches: Iterable[_Batch], threads: int) -> Iterator[_Result]:
    """Unlike the executor's own `map`, it does not read every batch before it gives a result."""
    if threads == 1:
        yield from map(work, batches)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending = deque[Future[_Result]]()
        for batch in batches:
            pending.append(pool.submit(work, batch))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
