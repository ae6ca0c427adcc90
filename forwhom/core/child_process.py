"""A Python process that runs functions for this one.

It ends when its standard input closes, which the system sees to even when the parent is killed. Unlike
multiprocessing, it never imports the user's own script again.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from forwhom.core.errors import ForwhomError, explain

T = TypeVar("T")


class ChildProcess:
    def __init__(self, *modules: str, if_killed: str) -> None:
        """It imports `modules` as it starts. `if_killed` is the error for a call that it does not live to answer."""
        self._modules, self._if_killed = modules, if_killed
        self._turn = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        with self._turn:
            if self._process is None or self._process.poll() is not None:
                command, pipe = [sys.executable, "-P", "-m", __name__, *self._modules], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
            return self._process

    def close(self) -> None:
        """Gives its memory back. The next call starts another."""
        with self._turn:
            if self._process:
                self._process.kill()
                self._process.wait()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        with self._turn:
            process = self.start()
            assert process.stdin and process.stdout
            try:
                pickle.dump(pickle.dumps((function, arguments)), process.stdin)  # so that listening imports nothing
                process.stdin.flush()
                outcome: T | ForwhomError = pickle.load(process.stdout)
            except BaseException as error:
                self.close()  # or its answer would be taken for the next call's
                if isinstance(error, EOFError | BrokenPipeError):
                    raise ForwhomError(self._if_killed) from None
                raise
        if isinstance(outcome, ForwhomError):
            raise outcome
        return outcome


def _serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not reach the pipe
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    gc.disable()  # nothing made during import is garbage
    for module in sys.argv[1:]:
        import_module(module)
    gc.freeze()
    gc.enable()
    while True:
        try:
            function, arguments = pickle.loads(calls.get())
            outcome = function(*arguments)
        except Exception as error:
            outcome = error if isinstance(error, ForwhomError) else ForwhomError(explain(error))
        pickle.dump(outcome, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
