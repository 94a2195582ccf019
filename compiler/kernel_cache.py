"""Numba's cache on disk, with two changes. Both lean on its private names, so tests watch over them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class KernelCache(FunctionCache):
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
