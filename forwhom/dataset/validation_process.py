"""Great Expectations in a process of its own, which takes its seconds to start while the run gets on with its calls.

There is one for each forwhom process. It ends when its standard input closes, as it does when the parent dies.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from forwhom.core.errors import ForwhomError

if TYPE_CHECKING:
    from forwhom.dataset.validation import Finding

_turn = threading.RLock()
_process: subprocess.Popen[bytes] | None = None


def warm_up() -> subprocess.Popen[bytes]:
    global _process
    with _turn:
        if _process is None or _process.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__]
            _process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        return _process


def end() -> None:
    """Gives its memory back. The next validation starts another."""
    with _turn:
        if _process:
            _process.kill()
            _process.wait()


def findings_of(select: str, suites: Sequence[Path], scratch: Path) -> "list[Finding]":
    with _turn:
        process = warm_up()
        assert process.stdin and process.stdout
        try:
            pickle.dump((select, list(suites), scratch), process.stdin)
            process.stdin.flush()
            outcome: list[Finding] | Exception = pickle.load(process.stdout)
        except BaseException as error:
            end()  # or its answer would be taken for the next question's
            if isinstance(error, EOFError | BrokenPipeError):
                raise ForwhomError("The process that validates data was killed. Memory may have run out.") from None
            raise
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve() -> None:
    import gc
    import queue

    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not reach the pipe
    questions: queue.SimpleQueue[tuple[str, list[Path], Path]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                questions.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    gc.disable()  # nothing made during import is garbage
    import great_expectations  # noqa: F401

    from forwhom.dataset.validation import check
    from forwhom.lake.raw import spilling

    gc.freeze()
    gc.enable()
    while True:
        select, suites, scratch = questions.get()
        try:
            with spilling(scratch) as db:
                answer = pickle.dumps(check(db, select, suites))
        except (ForwhomError, OSError) as error:
            answer = pickle.dumps(error)
        except Exception as error:
            answer = pickle.dumps(ForwhomError(f"Validation could not be run: {type(error).__name__}: {error}"))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
