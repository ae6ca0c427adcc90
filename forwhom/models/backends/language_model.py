"""A local model's answers, verdicts and forms, from its tokenizer and whatever runs its weights."""

import json
import logging
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

import jinja2
import numpy as np
import transformers
from numpy.typing import NDArray
from scipy.special import softmax

from forwhom.core.text import digest
from forwhom.models.backends.form_filler import FormFiller
from forwhom.models.calls import Message, Reply, Request, user, without_system_role
from forwhom.models.dialects.reasoning import MARKS, split_reasoning, why_empty
from forwhom.models.judging.forms import Form
from forwhom.models.judging.verdicts import Field, VerdictSchema
from forwhom.models.spec import LOCAL, ModelSpec

log = logging.getLogger(__name__)


Logits = NDArray[np.float32]


class Network(Protocol):
    """What runs a model's weights. It sees only tokens."""

    generation_config: Any

    def generate(self, prompts: list[list[int]], settings: dict[str, Any], tokenizer: Any) -> list[list[int]]:
        """Each reply, with its end token if it got that far. `settings` are those of transformers' `generate`."""

    def next_logits(self, prompt: list[int], begun: list[int]) -> Logits:
        """For the token after those with which the reply has `begun`."""


def source_of(spec: ModelSpec, device: str | None = None) -> dict[str, Any]:
    """Arguments for `from_pretrained` that give the recorded weights. With `device`, it says that they are loading."""
    if device:
        log.info("Loading %s on %s (the first use downloads it)", spec.model, device)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = spec.model.removeprefix(LOCAL)
    revision = {} if Path(name).is_absolute() else {"revision": spec.weights}
    return {"pretrained_model_name_or_path": name, "trust_remote_code": False, **revision}


class LanguageModel:
    def __init__(self, spec: ModelSpec, seed: int, network: Network) -> None:
        self._spec, self._seed, self._network, source = spec, seed, network, source_of(spec)
        config = transformers.AutoConfig.from_pretrained(**source)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(**source, padding_side="left")
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        self._window: int = getattr(config.get_text_config(), "max_position_embeddings", None) or 4096
        self._ends = end_tokens(self._tokenizer, network.generation_config)
        added = self._tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]

    def _encode(self, messages: list[Message], **template_options: Any) -> tuple[list[int], list[Message]]:
        """The prompt's tokens, and the messages as the model got them."""
        messages = [{"role": message["role"], "content": self._defused(message["content"])} for message in messages]
        if not self._tokenizer.chat_template:
            return self._tokenizer("\n\n".join(message["content"] for message in messages))["input_ids"], messages
        options = self._spec.extra_body.get("chat_template_kwargs", {}) | template_options
        options |= {"tokenize": False, "add_generation_prompt": messages[-1]["role"] != "assistant"}
        try:
            text = self._tokenizer.apply_chat_template(messages, **options)
            keeps_system = messages[0]["role"] != "system" or messages[0]["content"].strip() in text
        except jinja2.TemplateError:
            keeps_system = False
        if not keeps_system:
            messages = without_system_role(messages)
            text = self._tokenizer.apply_chat_template(messages, **options)
        return self._tokenizer(text, add_special_tokens=False)["input_ids"], messages

    def _defused(self, text: str) -> str:
        """Break up control tokens, so that text cannot end its own turn."""
        for token in self._control_tokens:
            text = text.replace(token, f"{token[0]}\u200b{token[1:]}")
        return text

    def _too_long(self, prompt: list[int], messages: list[Message]) -> Reply:
        error = f"the prompt has {len(prompt)} tokens, and the model's context holds {self._window}"
        return Reply("error", error=error, messages=messages)

    def complete(self, requests: list[Request]) -> list[Reply]:
        """Answer requests that share their decoding and their verdict's schema."""
        if form := requests[0].form:
            return [self._fill(request, form) for request in requests]
        if not (schema := requests[0].verdict):
            return self._generate(requests)
        alike_together = sorted(range(len(requests)), key=lambda place: str(requests[place].messages))
        verdicts = {place: self._verdict(requests[place], schema) for place in alike_together}
        return [verdicts[place] for place in range(len(requests))]

    def _generate(self, requests: list[Request]) -> list[Reply]:
        decoding = requests[0].decoding
        options: dict[str, Any] = {"do_sample": False}
        if decoding.temperature:
            options = {"do_sample": True, "temperature": decoding.temperature, "top_p": decoding.top_p or 1, "top_k": 0}
        options |= {name: value for name, value in self._spec.extra_body.items() if name != "chat_template_kwargs"}
        encoded = [self._encode(request.messages) for request in requests]
        room = [min(decoding.max_tokens or self._window, self._window - len(prompt)) for prompt, _ in encoded]
        replies: dict[int, Reply] = {}
        # A prompt that leaves less room than the rest goes apart, or it would shorten their answers too.
        for cap in set(room):
            group = [n for n, own in enumerate(room) if own == cap]
            prompts = [encoded[n][0] for n in group]
            if cap <= 0:
                replies |= {n: self._too_long(*encoded[n]) for n in group}
                continue
            settings = options | {"max_new_tokens": cap}
            for n, tokens in zip(group, self._network.generate(prompts, settings, self._tokenizer), strict=True):
                replies[n] = self._reply(tokens, *encoded[n], settings)
        return [replies[n] for n in range(len(requests))]

    def _reply(self, tokens: list[int], prompt: list[int], messages: list[Message], settings: dict[str, Any]) -> Reply:
        end = next((place for place, token in enumerate(tokens) if token in self._ends), None)
        text, reasoning = self._answer_and_reasoning(prompt, tokens[:end])
        return Reply(
            "ok" if text else "empty",
            text,
            reasoning,
            None if text else why_empty(end is None, reasoning),
            truncated=end is None,
            input_tokens=len(prompt),
            output_tokens=len(tokens[:end]),
            messages=messages,
            settings=settings,
        )

    def _answer_and_reasoning(self, prompt: list[int], tokens: list[int]) -> tuple[str, str | None]:
        """The marks may be control tokens, and the chat template may have written the opening one."""
        marks, ending = [*self._spec.reasoning_marks, *MARKS], self._tokenizer.decode(prompt[-8:]).rstrip()
        opened = next((opening for opening, _ in marks if opening and ending.endswith(opening)), "")
        split = split_reasoning(opened + self._tokenizer.decode(tokens), self._spec.reasoning_marks)
        answer = split.answer
        for token in self._control_tokens:
            answer = answer.replace(token, "")
        return answer.strip(), split.reasoning

    def _verdict(self, request: Request, schema: VerdictSchema) -> Reply:
        """Choose among each field's valid words by their probabilities. Nothing invalid can come out."""
        values, notes, tokens = {}, [], 0
        for field in schema.fields:
            *earlier, last = request.messages
            question = f"{last['content']}\n\n{_instruction(field, alone=len(schema.fields) == 1)}"
            prompt, messages = self._encode([*earlier, user(question)], enable_thinking=False)
            if len(prompt) >= self._window:
                return self._too_long(prompt, messages)
            chances = self._chances(prompt, list(field.choices))
            # A threshold is tuned for a verdict's one question, and would make a lenient yes of the others.
            word = _pick(chances, None if field.question else self._spec.threshold)
            values[field.name] = field.choices[word]
            notes.append(f"{field.name}: {word} with probability {chances[word]:.2f}")
            tokens += len(prompt)
        text = json.dumps({"reason": "; ".join(notes), **values})
        return Reply("ok", text, input_tokens=tokens, output_tokens=len(values), messages=messages)

    def _fill(self, request: Request, form: Form[Any]) -> Reply:
        prompt, messages = self._encode(request.messages, enable_thinking=False)
        if len(prompt) >= self._window * 3 // 4:
            return self._too_long(prompt, messages)
        random = np.random.default_rng(int(digest(self._seed, messages, length=8), 16))  # whatever was filled before
        next_logits, temperature = partial(self._network.next_logits, prompt), request.decoding.temperature or 0
        filler = FormFiller(self._tokenizer, next_logits, self._ends, temperature, random, form.count)
        filler.fill(form.json_schema)
        written = len(self._tokenizer(filler.written)["input_ids"])
        return Reply("ok", filler.written, input_tokens=len(prompt), output_tokens=written, messages=messages)

    def _chances(self, prompt: list[int], words: list[str]) -> dict[str, float]:
        spellings = self._tokenizer(words, add_special_tokens=False)["input_ids"]
        # Some tokenizers begin every digit with the same space token, so compare at the first that differs.
        shared = next(place for place, tokens in enumerate(zip(*spellings, strict=False)) if len(set(tokens)) > 1)
        telling = [spelling[shared] for spelling in spellings]
        if len(set(telling)) < len(words):
            raise ValueError(f"its tokenizer does not tell {words} apart by one token")
        logits = self._network.next_logits(prompt, spellings[0][:shared])
        return dict(zip(words, softmax(logits[telling]).tolist(), strict=True))


def end_tokens(tokenizer: Any, generation_config: Any) -> set[int]:
    ends = generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}


def _pick(chances: dict[str, float], threshold: float | None = None) -> str:
    """The likeliest word. On a scale of numbers the median, which uses what their order means."""
    if threshold and chances.keys() == {"Yes", "No"}:
        return "Yes" if chances["Yes"] >= threshold else "No"
    if not all(word.isdigit() for word in chances):
        return max(chances, key=lambda word: chances[word])
    return next(word for word, so_far in zip(chances, accumulate(chances.values()), strict=True) if so_far >= 0.5)


def _instruction(field: Field, *, alone: bool) -> str:
    *others, last = field.choices
    subject = "Answer" if alone else f"Rate {field.name.replace('_', ' ')} only. Answer"
    if field.question:
        subject = f"{field.question} Answer"
    return f"{subject} with {', '.join(others)} or {last}."
