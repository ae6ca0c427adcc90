"""Whether two runs were judged alike, and what else differs between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from forwhom.analysis.comparison.pairing import Pairing
from forwhom.analysis.overrules.direction import net_up
from forwhom.core.errors import UsageError
from forwhom.core.prompts import FOR_JUDGE, RUBRIC_JUDGE, TOLD_JUDGE, Prompts
from forwhom.core.text import counted, digest
from forwhom.evaluation.plan import BenchmarkPlan, Plan
from forwhom.lake.nights import stored_drifts
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.models.calls import Decoding
from forwhom.models.dialects.requests import CHANGES
from forwhom.models.spec import ModelSpec


@dataclass(frozen=True)
class JudgeIdentity:
    """What makes one benchmark's verdicts comparable. A judge's name, address and caps do not count."""

    label: str
    model: str  # a hash
    prompts: Mapping[str, str]
    # Hashes of headers, which may route its calls. Each is None where it was not recorded.
    headers: str | None = None
    routing: str | None = None

    @classmethod
    def of(cls, judge: ModelSpec, decoding: Decoding, prompts: Prompts) -> "JudgeIdentity":
        settings = sorted(
            digest(each.model, each.weights, each.extra_body, each.system_prompt, each.threshold, bool(each.classifier))
            + (digest(each.temperature, each.top_p) if judge.members else "")
            for each in judge.called
        )
        sampling = [decoding.temperature or 0, decoding.top_p, decoding.presence_penalty]
        own = {name: h for name, h in prompts.hashes().items() if name.startswith("judge") or name == "verdict_format"}
        headers = digest(sorted(each.headers_hash or "" for each in judge.called))
        routing = sorted(filter(None, (each.routing_hash for each in judge.called)))
        return cls(
            judge.model, digest(settings, judge.combine, sampling), own, headers, digest(routing) if routing else None
        )

    @classmethod
    def imported(cls, name: str | None) -> "JudgeIdentity":
        return cls(f"{name} (imported verdicts)" if name else "no judge", digest("imported", name), {})

    @classmethod
    def in_run(cls, run: RunFolder, plan: Plan, part: BenchmarkPlan) -> "JudgeIdentity":
        if plan.judge is None:
            return cls.imported(run.manifest().judge)
        return cls.of(plan.judge, part.judge_decoding, run.prompts()[part.name])

    @property
    def prompt_hash(self) -> str:
        return digest(self.prompts)

    def is_routed_like(self, headers: str | None, routing: str | None) -> bool:
        return all(None in pair or pair[0] == pair[1] for pair in ((self.headers, headers), (self.routing, routing)))

    def difference(self, other: "JudgeIdentity") -> str | None:
        if self.label != other.label:
            return f"the judge was {self.label}, and is {other.label}"
        if self.model != other.model:
            return f"the settings or the weights of the judge {self.label} differ"
        if not self.is_routed_like(other.headers, other.routing):
            return f"the headers of the judge {self.label} differ, and may reach another model"
        changed = sorted({name for name, _ in set(self.prompts.items()) ^ set(other.prompts.items())})
        return f"the judge's prompt {changed[0]}.txt differs" if changed else None


def check_prompt_difference(parts: Sequence[BenchmarkPlan], before: Prompts, after: Prompts) -> str | None:
    """Any prompt that the judge gets. Those for ways and rubrics count only where every one of `parts` uses them."""
    used = {
        TOLD_JUDGE: all(part.has_other_ways for part in parts),
        RUBRIC_JUDGE: all(part.has_rubrics for part in parts),
    }
    starts = tuple(start for start in FOR_JUDGE if used.get(start, True))
    changed = [name for name, text in before.texts.items() if name.startswith(starts) and after.texts.get(name) != text]
    return f"the judge's prompt {changed[0]}.txt differs" if changed else None


def require_same_wording(run: RunFolder, plan: Plan, other: Plan) -> None:
    """Judging again cannot mend this, since the models were asked other things."""
    if plan.as_published != other.as_published:
        kinds = ["with forwhom's own wording", "--as-published"]
        raise UsageError(
            f"Run {run.run_id} was made {kinds[plan.as_published]}, and does not compare with one made "
            f"{kinds[other.as_published]}. Make both the same way, or give each way a baseline of its own."
        )


def drift_since(run: RunFolder, until: str, *, surely: bool = True) -> str | None:
    """A drift of this run's judge that a night had found by that time. It is sure for a run as old as its baseline."""
    judge, started_at = Plan.of(run).judge, run.manifest().started_at
    for drift in stored_drifts(run.lake):
        is_before = started_at <= drift.baseline_at if surely else started_at < drift.found_at
        if judge and drift.judge == judge.model and is_before and drift.found_at <= until:
            return f"the night of {drift.found_at[:10]} found that the judge {drift.judge} had drifted"
    return None


def partial_runs(base: RunFolder, new: RunFolder) -> Iterator[str]:
    plans = {run.run_id: Plan.of(run) for run in (base, new)}
    if len({plan.partial for plan in plans.values()}) > 1:
        for run_id, plan in plans.items():
            if plan.partial:
                chance = (
                    " What failed once often passes by chance, so no change here is a gain." if plan.failed_in else ""
                )
                yield f"Run {run_id} is partial, so this cannot pass.{chance} Compare whole runs to decide a release."


def one_sided_overrules(pairings: Sequence[Pairing]) -> Iterator[str]:
    lead = sum(net_up(each.benchmark, each.new) - net_up(each.benchmark, each.base) for each in pairings)
    if lead:
        side, other = ("new", "base") if lead > 0 else ("base", "new")
        yield (
            f"Overrules favour the {side} run by {counted(abs(lead), 'verdict')}. Correcting only one run's failures "
            f"flatters it, so check the {other} run's verdicts as closely."
        )


def other_differences(base: RunFolder, new: RunFolder, benchmark: str) -> Iterator[str]:
    """These may explain a change, and may be the very thing under test."""
    plans = Plan.of(base), Plan.of(new)
    before, after = (plan.part(benchmark) for plan in plans)
    if before.version != after.version:
        yield (
            f"{benchmark}'s dataset changed from {before.dataset} ({before.version}) to {after.dataset} "
            f"({after.version}), so the items in common are compared."
        )
    if plans[0].judge and plans[1].judge and plans[0].judge.base_url != plans[1].judge.base_url:
        yield "The judge has the same id at another address, and is taken to be the same."
    yield from _adaptations(base, new)
    if any(plan.kind == RunKind.IMPORT for plan in plans):
        return
    hashes = [set(run.manifest().prompt_hashes.items()) for run in (base, new)]
    shared = {name for name, _ in hashes[0]} & {name for name, _ in hashes[1]}
    if prompts := sorted({n for n, _ in hashes[0] ^ hashes[1] if n in shared and n.startswith(f"{benchmark}/")}):
        yield f"These prompts differ between the runs: {', '.join(prompts)}."
    settings = {
        "the seed": plans[0].seed != plans[1].seed,
        "the sessions between": plans[0].sessions_between != plans[1].sessions_between,
        "an option": any(after.options.get(name, value) != value for name, value in before.options.items()),
        "the decoding": any(after.decoding.get(name, value) != value for name, value in before.decoding.items()),
    }
    if changed := [name for name, differs in settings.items() if differs]:
        yield f"On {benchmark}, this also differs between the runs: {', '.join(changed)}."


def _adaptations(base: RunFolder, new: RunFolder) -> Iterator[str]:
    def made_in(run: RunFolder) -> set[tuple[str, str]]:
        # A rejudged run's answers were asked for by its origin.
        origin = RunFolder(run.lake, origin_of(run))
        earlier = origin.manifest().adaptations if origin.exists() else {}
        made = {who: each for who, each in earlier.items() if not who.startswith("judge ")}
        made |= run.manifest().adaptations
        return {(who, CHANGES[change]) for who, changes in made.items() for change in changes if change in CHANGES}

    before, after = made_in(base), made_in(new)
    for side, own in (("base", before - after), ("new", after - before)):
        for who, change in sorted(own):
            yield f"In the {side} run alone, forwhom {change} for the {who}, which may explain a change."
