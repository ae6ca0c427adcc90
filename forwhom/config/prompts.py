"""Each benchmark's prompts, with the user's overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.registry import benchmark_names
from forwhom.core.errors import UsageError, unknown
from forwhom.core.paths import SHARED_PROMPTS
from forwhom.core.prompts import BRIEF, Prompts, check_override
from forwhom.models.spec import ModelSpec
from forwhom.sources.encoding import read_text


def load_prompts(
    benchmarks: Sequence[Benchmark[Any]],
    overrides: Path | None,
    *,
    building: bool = False,
    judge: ModelSpec | None = None,
) -> dict[str, Prompts]:
    """The prompts for evaluating, or those for rebuilding."""
    if overrides:
        if not overrides.is_dir():
            raise UsageError(f"The prompts folder {overrides} does not exist. `forwhom prompts BENCH DIR` makes one.")
        for entry in overrides.glob("[!.]*"):
            if entry.name not in benchmark_names():
                raise UsageError(f"{entry} would be ignored: prompts go in {overrides}/BENCHMARK/NAME.txt. Move it.")
    return {
        benchmark.name: prompts_of(benchmark, overrides / benchmark.name if overrides else None)
        .only(building)
        .worded(briefly=bool(judge and judge.is_brief))
        for benchmark in benchmarks
    }


def prompts_of(benchmark: Benchmark[Any], overrides: Path | None = None) -> Prompts:
    """All that it ships with, each replaced by the file of the same name in `overrides`."""
    shipped = [*SHARED_PROMPTS.glob("*.txt"), *(benchmark.folder / "prompts").glob("*.txt")]
    texts = {path.stem: read_text(path).strip() for path in shipped}
    for path in sorted(overrides.glob("[!.]*")) if overrides else []:
        if path.suffix != ".txt" or path.stem not in texts:
            raise unknown(f"prompt file in {overrides}:", path.name, sorted(f"{name}.txt" for name in texts))
        text = read_text(path).strip()
        check_override(path, text, shipped=texts[path.stem])
        texts[path.stem] = text
        if path.stem == "judge" and not path.with_stem(BRIEF).exists():
            texts.pop(BRIEF, None)  # or a small judge would pass the user's prompt by
    return Prompts(dict(sorted(texts.items())))
