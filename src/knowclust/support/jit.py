"""The ways that Numba kernels are declared. `kernel` loads Numba at once; `plain_kernel` only for large work."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar, overload

from knowclust.support.clock import watch_compilation

F = TypeVar("F", bound=Callable[..., Any])

# The interpreter does this many steps in less time than it takes to load Numba and one cached kernel.
INTERPRETED_STEPS = 100_000


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, helpers: tuple[Any, ...] = (), **options: Any) -> Any:
    """`numba.njit`, cached on disk and free of the GIL.

    Keep kernels that call each other in one file: a cached caller goes on running the old code after a callee in
    another file is edited, unless that is among its `helpers`.
    Ctrl-C and time limits wait for a kernel to return, so keep each call short.
    """
    import numba

    from knowclust.support.kernel_cache import KernelCache

    watch_compilation()

    def declare(python: Any) -> Any:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        dispatcher = numba.njit(**settings)(python)
        with suppress(RuntimeError):  # No folder for the cache can be written.
            dispatcher._cache = KernelCache(python, helpers)
        return dispatcher

    return declare if function is None else declare(function)


class PlainKernel(Generic[F]):
    """A function that gives the same result interpreted and compiled. Call it as `function.sized(steps)(...)`."""

    def __init__(self, python: F, helpers: tuple[Callable[..., Any], ...]) -> None:
        self._python, self._helpers = python, helpers
        self._compiled: dict[None, F] = {}

    def sized(self, steps: float) -> F:
        """The quicker version for a job of about this many inner steps."""
        if self._compiled:
            return self._compiled[None]
        if steps <= INTERPRETED_STEPS:
            return self._python
        from numba.extending import register_jitable

        for helper in self._helpers:
            if not hasattr(helper, "jitable"):
                register_jitable(forceinline=True, _nrt=False)(helper)
                helper.jitable = True  # type: ignore[attr-defined]
        # No lock, which a fork could leave held.
        return self._compiled.setdefault(None, kernel(helpers=self._helpers)(self._python))


def plain_kernel(*helpers: Callable[..., Any]) -> Callable[[F], PlainKernel[F]]:
    """Declare a kernel that tiny programs run uncompiled. `helpers` are the undecorated functions that it calls."""
    return lambda python: PlainKernel(python, helpers)
