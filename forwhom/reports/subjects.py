"""A run to report on, with the night and the comparison that give it a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

from forwhom.analysis.summary import summarize
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.lake.comparisons import comparison_ids, read_comparison, readable_comparison
from forwhom.lake.nights import night_of
from forwhom.lake.runs import JUDGE_CHECK, RunFolder
from forwhom.lake.tables import Row


@dataclass(frozen=True)
class Subject:
    run: RunFolder
    summary: Row
    comparison: Row | None
    night: Row | None

    @classmethod
    def of(cls, run: RunFolder, comparison_id: str | None = None, night: Row | None = None) -> "Subject":
        """Given neither, it takes the run's night, or else its newest comparison with another run."""
        if run.manifest()["kind"] == JUDGE_CHECK:
            raise UsageError(f"Run {run.run_id} tested a judge, and has no report. `forwhom runs` lists others.")
        summary = summarize(run)
        if comparison_id is None and night is None and not (night := _night_of(run)):
            newest = max(_current_comparisons(run, summary), key=lambda each: each["compared_at"], default=None)
            return cls(run, summary, newest, None)
        if comparison_id:
            return cls(run, summary, _stored(run, comparison_id), night)
        nights_own = (night or {}).get("comparison_id")
        return cls(run, summary, readable_comparison(run.lake, nights_own) if nights_own else None, night)

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def is_rebuild(self) -> bool:
        return bool(self.summary["kind"] == "rebuild")


def _night_of(run: RunFolder) -> Row | None:
    night = night_of(run.lake, run.run_id)
    return night if night and night["verdict"] != "running" else None


def _stored(run: RunFolder, comparison_id: str) -> Row:
    try:
        comparison = read_comparison(run.lake, comparison_id)
    except FileNotFoundError:
        raise ForwhomError(
            f"The comparison {comparison_id} is not in the lake {run.lake.path}, and a report needs it there. "
            "Make it again with --baseline, in a lake that can be written to."
        ) from None
    if comparison["new_run_id"] != run.run_id:
        raise UsageError(f"The comparison {comparison_id} tested run {comparison['new_run_id']}, not {run.run_id}.")
    return comparison


def _current_comparisons(run: RunFolder, summary: Row) -> Iterator[Row]:
    """One made before the run last ended, or while it goes on, is of scores that have changed since."""
    if summary["finished_at"] is None:
        return
    started = run.run_id.rpartition("-")[0]  # ids sort by time, so older comparisons need not be read
    for comparison_id in comparison_ids(run.lake):
        found = readable_comparison(run.lake, comparison_id) if comparison_id >= started else None
        is_of_run = found and found["new_run_id"] == run.run_id != found["base_run_id"]
        if found and is_of_run and found["compared_at"] > summary["finished_at"]:
            yield found
