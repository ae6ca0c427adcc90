"""Each benchmark's prompts, with the user's overrides."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.registry import benchmark_names
from forwhom.config.published_prompts import authors_prompts
from forwhom.config.settings import RunSettings
from forwhom.core.errors import UsageError, unknown
from forwhom.core.paths import SHARED_PROMPTS
from forwhom.core.prompts import AS_WRITTEN, BRIEF, POLICY, PUBLISHED, Prompts, check_override
from forwhom.models.spec import ModelSpec
from forwhom.sources.encoding import read_text

log = logging.getLogger(__name__)

MOST_POLICY_CHARACTERS = 20_000


def prompts_for(
    benchmarks: Sequence[Benchmark[Any]], settings: RunSettings, judge: ModelSpec | None, *, asking: bool = True
) -> dict[str, Prompts]:
    """For evaluating. Where no model is asked, `as_published` concerns only the judge's."""
    prompts = load_prompts(benchmarks, settings.prompts, judge=judge)
    if settings.authors_code and not settings.as_published:
        raise UsageError("--authors-code is read only with --as-published. Add that, or leave it out.")
    if settings.as_published and settings.prompts:
        raise UsageError("--as-published sends the authors' prompts, and --prompts your own. Choose one.")
    acting = [benchmark.name for benchmark in benchmarks if benchmark.judges_actions]
    if settings.policy:
        if not acting:
            log.warning("Only the judge of `care` reads a policy, so it has no effect here.")
        for name in acting:
            prompts[name] = Prompts(prompts[name].texts | {POLICY: _policy_in(settings.policy, judge)})
    for benchmark in benchmarks if settings.as_published else []:
        theirs = authors_prompts(benchmark, settings) | {PUBLISHED: ""}
        own = {n: text for n, text in prompts[benchmark.name].texts.items() if n != BRIEF or "judge" not in theirs}
        prompts[benchmark.name] = Prompts(
            own | {n: text for n, text in theirs.items() if asking or n.startswith("judge")}
        )
    return prompts


def _policy_in(path: Path, judge: ModelSpec | None) -> str:
    if judge and judge.is_brief:
        raise UsageError(f"{judge.name} is too small to be shown a policy. Use another judge, or no policy.")
    if not 0 < len(text := read_text(path).strip()) <= MOST_POLICY_CHARACTERS:
        raise UsageError(f"The policy {path} has {len(text):,} characters, and needs 1 to {MOST_POLICY_CHARACTERS:,}.")
    return text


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
        if path.stem == "judge" and text.startswith(AS_WRITTEN) and not path.with_stem("judge_system").exists():
            texts |= {"judge_system": ""} if "judge_system" in texts else {}
    return Prompts(dict(sorted(texts.items())))
