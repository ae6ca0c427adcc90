"""What still differs from the paper in a run that was made `--as-published`."""

from collections.abc import Iterator

from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.published_prompts import paper_settings_of, protocol_of
from forwhom.core.text import slug
from forwhom.evaluation.plan import BenchmarkPlan, Plan
from forwhom.lake.runs import RunFolder


def departures(run: RunFolder) -> dict[str, list[str]]:
    """By benchmark."""
    plan = Plan.of(run)
    return {part.name: list(_in_part(run, plan, part)) for part in plan.benchmarks}


def _in_part(run: RunFolder, plan: Plan, part: BenchmarkPlan) -> Iterator[str]:
    benchmark = get_benchmark(part.name)
    protocol, paper = protocol_of(benchmark), paper_settings_of(benchmark, as_published=True)
    if plan.judge and _plain(protocol.judge) not in _plain(plan.judge.model):
        yield f"The judge is {plan.judge.model}, and the paper's was {protocol.judge}."
    if plan.judge and not plan.judge.classifier and not run.prompts()[part.name].is_as_written("judge"):
        yield "The judge has forwhom's prompt, or yours, and not the authors'."
    elif plan.judge and protocol.judge_max_tokens not in (None, cap := part.judge_decoding.max_tokens):
        yield f"The judge may use {cap:,} tokens, and the paper's had {protocol.judge_max_tokens}."
    for spec in [*plan.models, *(plan.judge.called if plan.judge else [])]:
        if spec.application:
            yield f"{spec.name} is an application, which adds prompts and chooses its decoding itself."
        elif spec.system_prompt is not None or spec.extra_body:
            yield f"{spec.name} has a system prompt or an extra_body of your own."
    for name, decoding in part.decoding.items():
        if decoding.overridden_by(paper.decoding) != decoding:
            yield f"{name} may use {decoding.max_tokens:,} tokens, and the authors allowed {paper.decoding.max_tokens}."
    for name, changes in run.manifest().adaptations.items():
        yield f"The server of the {name} did not take the request as it was ({', '.join(changes)})."
    if not part.decoding:
        yield "The answers were imported, so forwhom cannot tell how they were asked for."
    elif plan.repeats != protocol.repeats:
        yield f"The number of answers to each item is {plan.repeats}, and in the paper it was {protocol.repeats}."
    for row in [row for row in run.manifest().coverage or [] if row["benchmark"] == part.name][:1]:
        if row["origin"] != "published":
            yield f"The dataset {part.dataset!r} is no published release."
        if row["items"] < row["dataset_items"]:
            yield f"Only {row['items']:,} of its {row['dataset_items']:,} items were asked."
    if part.decoding:
        yield from protocol.differences_in(part.conditions, benchmark.options_type.model_validate(part.options))
    yield from protocol.differences
    yield "A failed call or an unreadable verdict is unscored."


def _plain(model: str) -> str:
    return slug(model).replace("-", "")
