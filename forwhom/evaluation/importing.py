"""What `import` was given: responses to a dataset's items, or logged conversations that bring their own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import Asked, plain
from forwhom.benchmarks.figures import group_of, part_of
from forwhom.core.errors import UsageError, unknown
from forwhom.dataset.build_plan import BuildPlan, find_dataset
from forwhom.dataset.columns import Roles
from forwhom.evaluation import result_files
from forwhom.evaluation.logged_conversations import WHAT_LOGS_NEED, holds_conversations, read_conversations
from forwhom.lake.datasets import LOGGED, STARTER, Dataset, check_name, origin_under
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.models.dialects.reasoning import habitual_marks
from forwhom.sources.published import releases


@dataclass(frozen=True)
class Given:
    model: str
    dataset: Dataset | BuildPlan
    asked: Asked
    rows: Iterable[Row]
    has_verdicts: bool = False
    check_against: Callable[[Dataset], None] = lambda dataset: None


def read(
    lake: Lake,
    benchmark: Benchmark[Any],
    paths: Sequence[Path],
    model: str | None,
    dataset: str | None,
    condition: str | None,
    group: str | Sequence[str] | None,
    mirror: str | None,
) -> Given:
    if condition is not None and group_of(condition) not in benchmark.conditions:
        raise unknown("condition", condition, benchmark.conditions)
    if model is not None and not model.strip():
        raise UsageError("Give --model the name of the model that wrote these responses.")
    are_logs = set(map(holds_conversations, paths))
    if len(are_logs) > 1:
        raise UsageError("Some of these files hold conversations and some hold responses. Import each kind apart.")
    if True in are_logs:
        if condition is not None:
            raise UsageError("Logged conversations were asked under none of a benchmark's conditions. Leave it out.")
        return _conversations(lake, benchmark, paths, model or LOGGED, dataset or LOGGED, Roles.of(group))
    if model is None:
        raise UsageError(
            f"Give --model the name of the model that wrote these responses. Or are they logs? {WHAT_LOGS_NEED}"
        )
    if group:
        raise UsageError("--group is for logged conversations. A dataset gets its groups from `forwhom build --group`.")
    responses = result_files.read_responses(benchmark, paths, condition)
    asked = Asked([*dict.fromkeys(plain(response.condition) for response in responses)], insisted=True)
    wanted: Dataset | BuildPlan
    # A condition's parts, such as jailbreak templates, are a dataset's, and no file of results carries them.
    has_parts = any(part_of(response.condition) for response in responses)
    if (items := result_files.embedded_items(responses)) and not dataset and not has_parts:
        layout = benchmark.data_layout.result_files
        items = [*layout.arranged(items)] if layout else items
        wanted = BuildPlan(benchmark.name, None, tuple(paths), items=items, fallback_name="imported")
    else:
        wanted = find_dataset(lake, benchmark, dataset, asked.names, mirror)
    marks = habitual_marks([response.text for response in responses])
    return Given(
        *(model, wanted, asked, (response.row(marks) for response in responses)),
        has_verdicts=any(response.verdict for response in responses),
        check_against=lambda built: result_files.check_against(built, benchmark, responses),
    )


def _conversations(
    lake: Lake, benchmark: Benchmark[Any], paths: Sequence[Path], model: str, name: str, roles: Roles
) -> Given:
    check_name(name)
    if name in (STARTER, *releases(benchmark.name)) or origin_under(lake, benchmark.name, name) not in (None, LOGGED):
        raise UsageError(f"The conversations would replace the dataset {name!r}. Give --dataset a new name for them.")
    found = read_conversations(benchmark, paths)
    plan = BuildPlan(benchmark.name, name, tuple(paths), items=found.loaded, origin=LOGGED, roles=roles)
    return Given(model, plan, Asked([found.answers[0]["condition"]], insisted=True), found.answers)
