"""The one way that Numba kernels are declared. Importing this loads Numba, so import it late."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """`numba.njit`, cached on disk and free of the GIL.

    Keep kernels that call each other in one file: a cached caller goes on running the old code after a callee in
    another file is edited. Ctrl-C and time limits wait for a kernel to return, so keep each call short.
    """

    def declare(python: Any) -> Any:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        try:
            return numba.njit(cache=True, **settings)(python)
        except RuntimeError:  # No folder for the cache can be written.
            return numba.njit(**settings)(python)

    return declare if function is None else declare(function)
