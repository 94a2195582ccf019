"""Polars does not survive a fork: once its threads have started, a forked child waits for them for ever."""

import os
import sys
import threading
from functools import cache

_FIRST_PROCESS = os.getpid()
_TIMEOUT_SECONDS = 3.0


def need_polars() -> None:
    """Call this before polars is given work, to get an error and not a hang."""
    if os.getpid() != _FIRST_PROCESS and "polars" in sys.modules and not _answers(os.getpid()):
        from knowclust.grammar.errors import Error

        raise Error(
            "this process was forked after polars had run, so it cannot read or write tables of text",
            help='compile before the fork, or start processes with `multiprocessing.get_context("spawn")`',
        )


@cache
def _answers(process: int) -> bool:
    import polars as pl

    trial = threading.Thread(target=lambda: pl.read_csv(b"a\n1\n"), daemon=True)
    trial.start()
    trial.join(_TIMEOUT_SECONDS)
    return not trial.is_alive()
