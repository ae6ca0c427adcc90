"""Great Expectations in a process of its own, which takes its seconds to start while the run gets on with its calls."""

from forwhom.core.child_process import ChildProcess
from forwhom.core.tuning import tuning

VALIDATOR = ChildProcess(
    "great_expectations",
    "forwhom.dataset.validation",
    if_killed="The process that validates data was killed. Memory may have run out.",
)


def warm_up() -> None:
    if tuning().starts_validator_early:
        VALIDATOR.start()


def shut_down() -> None:
    """A function, since Dask pickles whatever a task's code names, and cannot pickle a process."""
    VALIDATOR.close()
