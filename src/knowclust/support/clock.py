"""The clock that time limits run on. It stands still while Numba compiles, which cannot be cut short and happens
once for each install: so a first run gives the same answer as every later one."""

import gc
import logging
import time
from functools import cache
from typing import Any

_paused_for = 0.0
_pauses: list[float] = []  # When each compilation under way began. They nest, and Numba runs one at a time.


def now() -> float:
    return next(iter(_pauses), time.monotonic()) - _paused_for


@cache
def watch_compilation() -> None:
    from numba.core import event

    class Pause(event.Listener):
        collects = True

        def on_start(self, compilation: Any) -> None:
            if _is_ours(compilation):
                if not _pauses and not _paused_for:
                    logging.getLogger("knowclust").warning(
                        "compiling kernels; this happens once for each install"
                    )
                if not _pauses:
                    self.collects = gc.isenabled()
                    gc.disable()  # Collecting the compiler's many objects would take a fifth of its time.
                _pauses.append(time.monotonic())

        def on_end(self, compilation: Any) -> None:
            global _paused_for
            if _is_ours(compilation):
                if len(_pauses) == 1:
                    _paused_for += time.monotonic() - _pauses[0]
                    if self.collects:
                        gc.enable()
                _pauses.pop()

    event.register("numba:compile", Pause())


def _is_ours(compilation: Any) -> bool:
    return str(compilation.data["dispatcher"].py_func.__module__).startswith("knowclust.")
