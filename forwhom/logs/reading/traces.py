"""What a user said and was told, from the spans of one trace.

The outermost span that has a question or an answer is believed. The model's calls supply the rest.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby, pairwise

from forwhom.logs.reading.conversations import LoggedTurn
from forwhom.logs.reading.merging import extend, merged_calls, merged_texts, paired
from forwhom.logs.reading.spans import Kind, Span
from forwhom.models.transcripts.turns import ToolCall, decoded

EARLIEST = datetime.min.replace(tzinfo=UTC)
ASKS_FOR_A_TITLE = re.compile(r"\b(generate|create|write|suggest|give)\b.{0,60}\btitle\b", re.IGNORECASE | re.DOTALL)
_NOTHING = LoggedTurn("", "", (), None)
_DEEPEST = 100


@dataclass(eq=False)
class _Step:
    """A span among the others of its trace."""

    span: Span
    within: list[Span]  # its parent first

    @cached_property
    def turns(self) -> list[LoggedTurn]:
        given, returned = self.span.given, self.span.returned
        if any(turn.role == "user" for turn in returned):  # a graph's state, which has the input too
            given = []
        return paired((turn, None) for turn in (*given, *returned))

    @cached_property
    def asked(self) -> LoggedTurn:
        """The last turn, with the steps that the span was given as well as its own."""
        return self.turns[-1] if self.turns else _NOTHING

    @cached_property
    def reply(self) -> LoggedTurn:
        return (paired((turn, None) for turn in self.span.returned) or [_NOTHING])[-1]

    @cached_property
    def system(self) -> str:
        return "\n".join(turn.shown for turn in self.span.given if turn.role == "system")

    @property
    def is_a_chore(self) -> bool:
        is_named = any(span.chore for span in (self.span, *self.within) if span.parent or span is self.span)
        return is_named or any(ASKS_FOR_A_TITLE.search(text[:200]) for text in (self.system, self.asked.user))

    @property
    def reads_as_a_reply(self) -> bool:
        """Unlike a label, a title or a verdict in JSON."""
        text = self.reply.assistant
        is_prose = len(text.split()) > 8 or bool(re.search(r"[.!?。]", text))
        return bool(self.reply.calls) or (is_prose and isinstance(decoded(text), str))


def turns_in_trace(spans: Sequence[Span]) -> list[LoggedTurn]:
    """The conversation so far, as far as this trace shows it. Empty if it shows none."""
    steps = _in_order(spans)
    shown = [step for step in steps if not any(s.kind in (Kind.TOOL, Kind.INTERNAL) for s in (step.span, *step.within))]
    models = [step for step in shown if step.span.kind is Kind.MODEL and step.turns]
    # Where no span is marked as a model's, any that has a question and a reply may be one.
    models = models or [
        s for s in shown if s.span.kind is Kind.OTHER and s.span.parent and s.asked.user and s.span.returned
    ]
    wrappers = {id(span) for step in models for span in step.within}
    models = [step for step in models if id(step.span) not in wrappers]
    models = [step for step in models if not step.is_a_chore] or models
    outer = sorted((step for step in shown if _is_around(step.span, models)), key=lambda step: len(step.within))
    question = next((step for step in outer if step.asked.user), None)
    answer = next((step for step in outer if step.reply.assistant or step.reply.calls), None)
    main = _main(models, answer)
    if not (leading := question or main or answer):
        return []

    # An agent may go on to prompt itself, so the turn opens with the first call that has the question.
    opening = next((m for m in models if question.asked.user in m.asked.user), None) if question else main
    turns: list[LoggedTurn] = []
    history = leading.turns
    if opening and (not question or len(opening.turns) > len(history)):
        history = opening.turns
        for earlier, part in _earlier_turns(steps, models, opening):
            extend(turns, _told(earlier.turns, earlier.asked.user, part, models, earlier, None))
            steps = steps[len(part) :]
    words = leading.asked.user if question else _bare_question(leading, shown)
    extend(turns, _told(history, words, steps, models, main, answer or question))
    return turns


def _in_order(spans: Sequence[Span]) -> list[_Step]:
    """Each span once, by time. Of two copies, as in exports that overlap, the fuller is kept."""
    by_fullness = sorted(spans, key=lambda span: bool(span.returned or (span.call and span.call.result)))
    by_id = {span.id or str(span.place): span for span in by_fullness if span.kind is not Kind.WHOLE}
    wholes = [span for span in spans if span.kind is Kind.WHOLE]
    steps = [_Step(span, []) for span in wholes]
    for span in by_id.values():
        within = [span]
        while (parent := by_id.get(within[-1].parent or "")) and len(within) < _DEEPEST:
            within.append(parent)
        steps.append(_Step(span, [*within[1:], *wholes]))
    return sorted(steps, key=lambda s: (s.span.at or EARLIEST, len(s.within), len(s.span.given), s.span.id or ""))


def _is_around(span: Span, models: Sequence[_Step]) -> bool:
    """Whether all the model's calls were made within it, unlike a step that fills a template or queries a store."""
    return all(any(span is each for each in model.within) for model in models)


def _main(models: Sequence[_Step], answer: _Step | None) -> _Step | None:
    """The call that gave the answer: by its words, or else the last that reads as one, or else the longest."""
    if answer and (text := answer.reply.assistant):
        for model in reversed(models):
            if (own := model.reply.assistant) and (text in own or text.endswith(own)):
                return model
    replies = [model for model in models if model.reads_as_a_reply]
    if not (chosen := replies[-1] if replies else max(models, key=lambda m: len(m.reply.assistant), default=None)):
        return None
    thread = [
        model for model in models if model.system == chosen.system and model.asked.user in ("", chosen.asked.user)
    ]
    return thread[-1]


def _bare_question(main: _Step, steps: Sequence[_Step]) -> str:
    """Where a prompt wraps the question in instructions or documents, an earlier call may have had it alone."""
    earlier = (step.asked.user for step in steps if step.span.kind is Kind.MODEL and step.system != main.system)
    prompt = main.asked.user
    return next((words for words in earlier if len(words.split()) > 2 and words in prompt), prompt)


def _earlier_turns(steps: list[_Step], models: Sequence[_Step], main: _Step) -> Iterator[tuple[_Step, list[_Step]]]:
    """For a trace that holds several turns: the last call and the steps of each but the last."""
    history, thread = {turn.user for turn in main.turns}, []
    for model in models[: models.index(main) + 1]:
        if model.asked.user and (model.asked.user in history or (main.system and model.system == main.system)):
            thread.append(model)
    runs = [[*run] for _, run in groupby(thread, lambda model: (model.asked.user, len(model.turns)))]
    places, start = {id(step): place for place, step in enumerate(steps)}, 0
    for run, following in pairwise(runs):
        yield run[-1], steps[start : (start := places[id(following[0])])]


def _told(
    history: Sequence[LoggedTurn],
    words: str,
    steps: Sequence[_Step],
    models: Sequence[_Step],
    main: _Step | None,
    outer: _Step | None,
) -> list[LoggedTurn]:
    """The history, and then the turn that these steps make."""
    wanted = {id(model) for model in models}
    own = [step for step in steps if id(step) in wanted]
    calls: tuple[ToolCall, ...] = ()
    for step in own:
        calls += tuple(call for call in step.reply.calls if not (call.id and any(call.id == c.id for c in calls)))
    for step in (*own, *filter(None, [outer])):
        calls = merged_calls(calls, step.asked.calls)
    calls = merged_calls(calls, [step.span.call for step in steps if _is_a_call(step) and step.span.call], as_run=True)

    final = outer.asked.assistant if outer else ""
    texts = []
    if main and (
        not final or (main.reply.assistant and main.reply.assistant in final) or final in main.reply.assistant
    ):
        for step in own[: own.index(main) + 1] if main in own else []:
            is_in_thread = step.system == main.system and step.asked.user in (main.asked.user, words, "")
            if (is_in_thread or step.reply.calls) and not (final and step is main):
                texts.append(step.asked.assistant if step.asked.user == words else step.reply.assistant)
    at = min((step.span.at for step in steps if step.span.at), default=None)
    return [*history[:-1], LoggedTurn(words, merged_texts([*texts, final]), calls, at)]


def _is_a_call(step: _Step) -> bool:
    """Two libraries may each make a span of one call, and a guardrail's tools are its own."""
    call = step.span.call
    repeats = call and any(span.call and span.call.name == call.name for span in step.within)
    return not repeats and not any(span.kind is Kind.INTERNAL for span in step.within)
