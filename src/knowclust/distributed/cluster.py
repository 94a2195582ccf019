"""Reaching a Dask cluster, and running tasks on it. With no cluster, Dask's own threads run them."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.delayed import Delayed

from knowclust.grammar.errors import Error
from knowclust.support.interrupt import Stopped

_FAN_IN = 8
_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 10


def local_cluster(workers: int, memory_limit: Any = "auto") -> Any:
    """Worker processes on this machine. Dask's defaults would listen on every interface, so these are spelled out."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        processes=True,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[None]:
    """Inside, tasks run on the scheduler at this address, or else on so many new workers."""
    from distributed import Client

    with ExitStack() as stack:
        # Dask would print tracebacks for what is reported as an error, or mended.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        if scheduler is None:
            # Workers inherit the deafness. They must outlive Ctrl-C, to label the best answer so far.
            with _deaf_to_ctrl_c():
                scheduler = stack.enter_context(local_cluster(workers or 1)).scheduler_address
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise Error(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        try:
            yield
        finally:
            with suppress(OSError, CancelledError):
                client.close(timeout=2)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def current_client() -> Any:
    if "distributed" in sys.modules:  # Otherwise there can be none.
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None


def shared(value: Any) -> Delayed:
    """One node of the graph for what many tasks read. Unlike scattered data, it outlives any worker."""
    return dask.delayed(value, traverse=False)


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    return dask.delayed(function, pure=False)(*arguments)


def merged(merge: Callable[[Any], Any], tasks: Sequence[Delayed]) -> Delayed:
    """Merged on the workers, a few at a time and in a fixed order, so that even the rounding repeats."""
    while len(tasks) > 1:
        tasks = [task(merge, list(tasks[at : at + _FAN_IN])) for at in range(0, len(tasks), _FAN_IN)]
    return tasks[0]


class Runner:
    """Keeps to the cluster that is current now, or else to an earlier runner's: losing that must be an error."""

    def __init__(self, earlier: "Runner | None" = None) -> None:
        self.client: Any = current_client() or (earlier and earlier.client)

    def kept(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        """The same tasks, with their results held by the workers. Dask works out again any that it loses."""
        with self._explained():
            return list(dask.persist(*tasks) if self.client is None else self.client.persist(list(tasks)))

    def result(self, work: Any, expired: Callable[[], bool] = lambda: False) -> Any:
        """Raises `Stopped` once `expired`."""
        if expired():
            raise Stopped
        with self._explained():
            if self.client is None:
                return work.compute()
            future = self.client.compute(work)
            while not future.done():
                if self.client.status != "running":
                    raise CancelledError
                if expired():
                    raise Stopped
                with suppress(TimeoutError):
                    future.exception(_POLL_SECONDS)
            return future.result()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (Error, Stopped, AssertionError):
            raise
        except Exception as error:
            client, name = self.client, type(error).__name__
            if client is not None and (
                client.status != "running" or isinstance(error, CancelledError) or name == "CommClosedError"
            ):
                raise Error("the connection to the Dask scheduler was lost, so there is no result") from None
            if name == "KilledWorker" or isinstance(error, MemoryError):
                help = "give the workers more memory, or split the data into smaller partitions"
                raise Error("a Dask worker died again and again on one partition", help=help) from None
            told = str(error).strip().partition("\n")[0][:300]
            raise Error(f"a task on the data failed with {name}: {told}") from error
