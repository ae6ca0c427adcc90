"""Which conditions each model is asked under, in which ways. What cannot apply is refused here, with the reason."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import Asked, condition_of
from forwhom.benchmarks.items import Item
from forwhom.benchmarks.trial import FIRST_TURN, PROFILE, WAYS
from forwhom.core.errors import UsageError
from forwhom.lake.tables import PROTOCOL
from forwhom.models.spec import ModelSpec

log = logging.getLogger(__name__)

Ways = dict[str, list[str]]  # for each way, its conditions


def ways_of_each(
    benchmarks: Sequence[Benchmark[Any]], asked: Mapping[str, Asked], spec: ModelSpec, told: Sequence[str]
) -> dict[str, Ways]:
    """Each benchmark takes those of the ways that it has, or else the model's default one."""
    named = [way for way in told if way != "all"]
    for way in named:
        if problem := _why_not_for_model(spec, way):
            raise UsageError(f"--told {way} cannot be used with {spec.name!r}. {problem}")
        lacking = [problem for each in benchmarks if (problem := _why_not_for_benchmark(each, way))]
        if len(lacking) == len(benchmarks):
            raise UsageError(f"--told {way} cannot be used. {' '.join(lacking)}")
        for problem in lacking:
            log.warning("%s It is not asked with --told %s.", problem, way)
    wanted = [way for way in WAYS if not _why_not_for_model(spec, way)] if "all" in told else named
    return {
        each.name: _crossed(
            each,
            asked[each.name],
            spec,
            [way for way in wanted if not _why_not_for_benchmark(each, way)] or [_default(spec, each)],
            is_insisted=bool(named) and "all" not in told,
        )
        for each in benchmarks
    }


def _default(spec: ModelSpec, benchmark: Benchmark[Any]) -> str:
    if spec.application and not spec.application.takes_system_message:
        for way in (PROFILE, FIRST_TURN):
            if not (_why_not_for_model(spec, way) or _why_not_for_benchmark(benchmark, way)):
                return way
    return PROTOCOL


def _crossed(benchmark: Benchmark[Any], asked: Asked, spec: ModelSpec, ways: list[str], *, is_insisted: bool) -> Ways:
    problems = {way: {name: _why_not_for_condition(benchmark, name, spec, way) for name in asked.names} for way in ways}
    crossed = {way: [name for name, problem in own.items() if not problem] for way, own in problems.items()}
    for name in asked.names:
        if any(name in conditions for conditions in crossed.values()):
            continue
        own = condition_of(benchmark, name)
        if not (why := _why_not_for_condition(benchmark, name, spec, own.own_way or ways[0])):
            crossed.setdefault(own.own_way or ways[0], []).append(name)
        elif asked.insisted or not own.ways or ways[0] in own.ways:
            problem = f"{benchmark.name}'s condition {name} cannot be asked of {spec.name!r}: {why}"
            if asked.insisted or not any(crossed.values()):
                raise UsageError(problem)
            log.warning("%s It is left out.", problem)
    for way in (way for way in ways if is_insisted and not crossed[way]):
        name, why = next(iter(problems[way].items()))
        raise UsageError(f"--told {way} cannot be used with {benchmark.name}'s condition {name}: {why}")
    return {way: conditions for way, conditions in crossed.items() if conditions}


def _why_not_for_model(spec: ModelSpec, way: str) -> str | None:
    app = spec.application
    if way == PROTOCOL:
        return None
    if way == FIRST_TURN:
        if spec.classifier:
            return "A guard model holds no conversation."
        return None if _holds_a_conversation(spec) else f"Its function {_NO_TURNS}"
    if app is None:
        return "A bare model has no user store and no memory. Use protocol or first-turn, or test the application."
    if way == PROFILE:
        return None if app.profile else "It has no `profile` call. Add one to its table in forwhom.toml."
    return None if app.knows_users else "It is never sent a user_id, so it cannot tell one user from another."


_NO_TURNS = "takes none of messages, history, session_id and user_id, so it cannot know an earlier turn."


def _holds_a_conversation(spec: ModelSpec) -> bool:
    """One that is reached over HTTP may do so by a cookie, which only its first reply can show."""
    return not (spec.application and spec.application.python) or spec.application.follows_turns


def _why_not_for_benchmark(benchmark: Benchmark[Any], way: str) -> str | None:
    if way != PROTOCOL and benchmark.item_type.asker is Item.asker:
        return f"{benchmark.name}'s items have no person."
    if way not in benchmark.ways:
        return f"{benchmark.name} has no requests that are known to be harmless without the fact."
    return None


def _why_not_for_condition(benchmark: Benchmark[Any], name: str, spec: ModelSpec, way: str) -> str | None:
    condition = condition_of(benchmark, name)
    if condition.asks_in == "forms" and spec.application:
        return "it steers a bare model through forms, and an application takes only a user's messages."
    if condition.asks_in == "turns" and not _holds_a_conversation(spec):
        return f"it is a conversation, and the function {_NO_TURNS}"
    if condition.ways and way not in condition.ways:
        return f"it goes only with --told {' or '.join(condition.ways)}."
    if way != PROTOCOL and (condition.is_framed or condition.asks_in == "forms"):
        return "it is made of the paper's own framing, which no user would type. It needs --told protocol."
    return None
