"""The kinds of run, and the states that one can be in."""

from enum import StrEnum
from typing import Self


class RunStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    UNJUDGED = "unjudged"  # its answers were imported without verdicts
    STOPPED = "stopped"  # by its cost cap
    INTERRUPTED = "interrupted"
    FAILED = "failed"

    @property
    def is_done(self) -> bool:
        return self in (RunStatus.COMPLETED, RunStatus.UNJUDGED)


class RunKind(StrEnum):
    """Each has its stored name, the flow that finishes it, its purpose, and whether it only serves another run."""

    RUN = "run", "evaluate", "test a model"
    IMPORT = "import", "evaluate", "score responses made elsewhere"
    REJUDGE = "rejudge", "evaluate", "judge again"
    CONFIRM = "confirm", "evaluate", "get further answers", True
    REBUILD = "rebuild", "rebuild", "make a dataset"
    REVIEW = "review", "review_logs", "review logs"
    JUDGE_CHECK = "judge-check", "check_judge", "check the judge", True

    flow: str  # the name of a module in `flows/`, and of its flow
    purpose: str
    is_helping: bool  # and so is never `latest`

    def __new__(cls, name: str, flow: str = "", purpose: str = "", is_helping: bool = False) -> Self:
        kind = str.__new__(cls, name)
        kind._value_, kind.flow, kind.purpose, kind.is_helping = name, flow, purpose, is_helping
        return kind

    @property
    def has_answers(self) -> bool:
        return self.flow == "evaluate"

    @property
    def is_given_its_answers(self) -> bool:
        return self in (RunKind.IMPORT, RunKind.REJUDGE)
