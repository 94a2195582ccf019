"""Refuses a job that would not fit, before anything is allocated."""

import math
import sys
from contextlib import suppress
from pathlib import Path

from knowclust.grammar.errors import Error

_NEVER_ASKED = 100e6  # Bytes. A job this small is not worth the look.
_SHARE = 0.8  # Of what is free: the job's smaller arrays need room too.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes() -> float:
    """What the machine, a container and `ulimit -v` all leave to this process."""
    import psutil

    used = psutil.Process().memory_info()
    free = [float(psutil.virtual_memory().available)]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free.append(int(Path(limit).read_text()) - used.rss)
    if sys.platform != "win32":
        import resource

        most = resource.getrlimit(resource.RLIMIT_AS)[0]
        free.append(math.inf if most == resource.RLIM_INFINITY else most - used.vms)
    return max(0.0, min(free))


def require(size: float, backend: str, purpose: str, help: str) -> None:
    if size >= _NEVER_ASKED and size > (room := _SHARE * free_bytes()):
        message = f"`{backend}` needs {size / 1e9:,.1f} GB of memory for {purpose}"
        raise Error(f"{message}, and can have {room / 1e9:,.1f} GB", help=help)
