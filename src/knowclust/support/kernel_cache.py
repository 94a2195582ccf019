"""Numba's cache on disk, with three changes. They lean on its private names, so tests watch over them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class KernelCache(FunctionCache):
    def __init__(self, function: Any, helpers: tuple[Any, ...] = ()) -> None:
        super().__init__(function)
        self._helpers_changed = tuple(Path(helper.__code__.co_filename).stat().st_mtime for helper in helpers)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """Numba notices edits to the kernel's own file only."""
        return *super()._index_key(sig, codegen), self._helpers_changed

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import its whole compiler, but running a kernel needs only the runtime."""
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """On a full disk the kernel still runs, and is compiled again next time."""
        try:
            self._save_overload(sig, data)
        except OSError:
            with suppress(OSError):  # The index is written first, and may now point at an older kernel.
                Path(self._cache_file._index_path).unlink()
