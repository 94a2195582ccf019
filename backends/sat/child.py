"""The parent's end of a solver process."""

import io
import marshal
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from knowclust.support.interrupt import Expired, poll

_POLL_SECONDS = 0.02


class Child:
    """Use and close it in the thread that made it: on Linux the process dies with that thread."""

    def __init__(self) -> None:
        script = str(Path(__file__).with_name("worker.py"))
        path = [str(entry) for entry in sys.path if entry]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(os.getpid()), *path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
        )
        self._requests: Any = self._process.stdin
        self._replies = io.BufferedReader(self._process.stdout)  # type: ignore[type-var]
        self._exchange: threading.Thread | None = None
        self._reply: list[Any] = []

    def send(self, calls: list[tuple[Any, ...]]) -> None:
        """Start these calls of the worker's `Server`, and return at once."""
        self._exchange = threading.Thread(target=self._talk, args=(calls,), daemon=True)
        self._exchange.start()

    def peek(self) -> Any:
        """The last call's result if it has come, else None."""
        return self._reply[0] if self._reply else None

    def receive(self, expired: Expired) -> Any:
        """Wait for the last call's result."""
        while self._exchange is not None and self._exchange.is_alive():
            poll(expired)
            self._exchange.join(_POLL_SECONDS)
        if not self._reply:
            raise ChildProcessError("the SAT solver's process ended early, perhaps for want of memory")
        return self._reply.pop()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._exchange is not None:
            self._exchange.join()
        self._requests.close()
        self._replies.close()

    def _talk(self, calls: list[tuple[Any, ...]]) -> None:
        if hasattr(signal, "pthread_sigmask"):  # Writing to a killed child must not end a program that
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # has restored SIGPIPE.
        with suppress(OSError, EOFError, ValueError):
            unsent = memoryview(marshal.dumps(calls))
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]
            self._reply.append(marshal.load(self._replies))
