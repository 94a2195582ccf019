"""Threads over fixed pieces of work, so that a result never depends on how many threads there are."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Nanoseconds. Waking a thread and passing the GIL about costs more than a smaller job.
WORTH_A_THREAD = 150_000.0
_LONGEST_CHUNK = 30e6  # Nanoseconds.
_CHUNKS = 8
_MOST_CHUNKS = 64


class Pool:
    """The threads of one search. They start on first use and end with the `with` block, so none meets a fork.

    A call made while another is under way, as from inside a task, runs in the calling thread.
    """

    def __init__(self, threads: int = 1) -> None:
        self._helpers = max(0, threads - 1)
        self._executor: ThreadPoolExecutor | None = None
        self._busy = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None

    def map(self, task: Callable[[T], R], inputs: Sequence[T], work: float = WORTH_A_THREAD) -> list[R]:
        """`task` of each input, in order. `work` is about how many nanoseconds one takes."""
        helpers = min(self._helpers, len(inputs) - 1)
        if helpers <= 0 or work < WORTH_A_THREAD or not self._busy.acquire(blocking=False):
            return [task(one) for one in inputs]
        results: list[Any] = [None] * len(inputs)
        waiting, lock = iter(range(len(inputs))), threading.Lock()

        def drain() -> None:
            while True:
                with lock:
                    index = next(waiting, None)
                if index is None:
                    return
                results[index] = task(inputs[index])

        try:
            self._executor = self._executor or ThreadPoolExecutor(self._helpers, "knowclust")
            futures = [self._executor.submit(drain) for _ in range(helpers)]
            try:
                drain()
            finally:
                with lock:  # After an error, nothing more is begun.
                    waiting = iter(())
                wait(futures)
            for future in futures:
                future.result()
        finally:
            self._busy.release()
        return results

    def chunks(self, task: Callable[[int, int], R], n: int, work_each: float) -> list[R]:
        """`task(first, end)` over ranges that cover 0..n-1, cut by `n` and `work_each` (nanoseconds) alone."""
        work = n * work_each
        count = min(max(_CHUNKS, work / _LONGEST_CHUNK), _MOST_CHUNKS, work / WORTH_A_THREAD, n)
        pieces = 2 * int(count / 2)
        if pieces < 2:
            return [task(0, n)]
        return self.map(lambda piece: task(n * piece // pieces, n * (piece + 1) // pieces), range(pieces))


INLINE = Pool(1)  # Holds no thread, so anyone may share it.
