"""Numba kernels, which are compiled on their first call and cached on disk. Declaring one does not load Numba.

`@kernel` declares a function that Python or other kernels call, and `@inline` a short one that is compiled into
its callers. Both may be called from any file. With NUMBA_BOUNDSCHECK=1 every index is checked, in a separate cache.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import numpy as np

from knowclust.support.clock import watch_compilation
from knowclust.support.fingerprint import fingerprint

P = ParamSpec("P")
R = TypeVar("R")

REORDER = {"reassoc", "contract"}  # For `fastmath`: lets a sum vectorise, and leaves infinities alone.

# The interpreter does this many steps in less time than it takes to load Numba and one cached kernel.
INTERPRETED_STEPS = 100_000
_STEPS_ONCE_LOADED = 10_000  # The same for one more kernel.


# Numba compiles a kernel again for an unsigned or literal argument, and mixes signed with unsigned as a float.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint32)  # As an index, this spares the check for a negative one.


class Kernel(Generic[P, R]):
    """A compiled function, free of the GIL. Ctrl-C and time limits wait for it to return, so keep each call short."""

    # Until the cache fails. Otherwise each process would compile them again for a new caller.
    caches_callees = True

    def __init__(self, python: Callable[P, R], **options: Any) -> None:
        update_wrapper(self, python)
        self.python: Any = python
        self.jit_options = {"error_model": "numpy", "fastmath": False, "forceinline": False, **options}
        self._dispatcher: Any = None  # Made without a lock, which a fork could leave held.
        self._steps = 0.0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._dispatcher is None:
            self._dispatcher = self._cached_dispatcher()
        dispatcher: Callable[P, R] = self._dispatcher
        # Kernels touch no files, so an OSError comes from the cache. If saving failed, the code is in memory.
        for _ in range(3):
            try:
                return dispatcher(*args, **kwargs)
            except OSError:
                Kernel.caches_callees = False
                self._remove_cached(dispatcher)
        self._dispatcher = self._jit(self.python, cached=False)
        return self(*args, **kwargs)

    def sized(self, steps: float) -> Callable[P, R]:
        """For about this many inner steps: the function as it is, until its calls have added up to what loading costs.

        The function must give the same result interpreted.
        """
        self._steps += steps
        most = _STEPS_ONCE_LOADED if "numba" in sys.modules else INTERPRETED_STEPS
        return self if self._steps > most or self._dispatcher is not None else self.python

    def _cached_dispatcher(self) -> Any:
        """Numba notices changes to a kernel's own file only, so the name that it caches under has the rest."""
        import numba

        watch_compilation()
        digest, reached = fingerprint(self, numba.__version__)
        for callee in reached:
            if hasattr(callee, "jit_options"):
                _make_callable_from_kernels(callee)
        renamed = self._renamed(self._cache_name() + digest)
        try:
            dispatcher = self._jit(renamed, cached=True)
        except RuntimeError:  # No folder for the cache can be written.
            Kernel.caches_callees = False
            return self._jit(self.python, cached=False)
        self._remove_cached(dispatcher, keep=renamed.__qualname__)
        return dispatcher

    def _cached_callee(self) -> Any:
        """The function that other kernels call, or None. It lacks the wrapper for Python, so it has its own name."""
        name = self._cached_dispatcher().py_func.__qualname__ if Kernel.caches_callees else ""
        return self._renamed(name + ".callee") if Kernel.caches_callees else None

    def _renamed(self, name: str) -> Any:
        python = self.python
        renamed = FunctionType(
            python.__code__, python.__globals__, None, python.__defaults__, python.__closure__
        )
        renamed.__qualname__ = name
        return renamed

    def _jit(self, function: Any, cached: bool) -> Any:
        import numba

        return numba.njit(function, cache=cached, nogil=True, **self.jit_options)

    def _cache_name(self) -> str:
        import numba

        checked = "checked" if numba.config.BOUNDSCHECK else "fast"  # type: ignore[attr-defined]
        return f"{self.python.__name__.strip('<>')}.{sys.implementation.cache_tag}.{checked}."

    def _remove_cached(self, dispatcher: Any, keep: str | None = None) -> None:
        """Delete this kernel's files in the cache, apart from those of the version named."""
        module = Path(self.python.__code__.co_filename).stem
        with suppress(OSError, AttributeError):  # With NUMBA_DISABLE_JIT=1 there is no cache.
            for file in Path(dispatcher.stats.cache_path).glob(f"{module}.{self._cache_name()}*.nb[ic]"):
                if keep is None or keep not in file.name:
                    file.unlink()


@overload
def kernel(function: Callable[P, R], /) -> Kernel[P, R]: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Declare a kernel, with any options of `numba.njit`."""
    return partial(Kernel, **options) if function is None else Kernel(function, **options)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call a function, which takes on their options. For Python it stays as it is."""
    function.jit_options = {"forceinline": True}  # type: ignore[attr-defined]
    return function


def spliced(function: Callable[P, R]) -> Callable[P, R]:
    """As `inline`, but pasted into its callers before it is compiled. Declaring one loads Numba.

    It is for a step of a large kernel that calls other large ones: compiled by itself, it would optimise them all again.
    """
    import numba

    return cast(Callable[P, R], numba.njit(function, inline="always"))


@cache
def _make_callable_from_kernels(callee: Any) -> None:
    from numba import extending

    def overload(function: Callable[[], Any], **options: Any) -> None:
        declare = extending.overload(callee, jit_options=callee.jit_options | options, strict=False)
        declare(lambda *args, **kwargs: function())

    if isinstance(callee, Kernel):
        overload(callee._cached_callee, cache=True)
        overload(lambda: None if Kernel.caches_callees else callee.python)
    else:
        overload(lambda: callee)
