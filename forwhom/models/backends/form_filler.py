"""A local model fills in a form: the JSON around its values is written for it, so the result is always valid."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_TOKENS_PER_TEXT = 80


@dataclass
class FormFiller:
    tokenizer: Any
    next_logits: Callable[[list[int]], Any]  # given the tokens written so far
    ends: set[int]
    temperature: float
    random: np.random.Generator
    count: int
    written: str = ""

    def fill(self, schema: dict[str, Any]) -> None:
        space = " " if self.written.endswith((":", ",")) else ""
        if schema["type"] == "object":
            self.written += space + "{"
            for place, (name, field) in enumerate(schema["properties"].items()):
                self.written += f'{", " if place else ""}"{name}":'
                self.fill(field)
            self.written += "}"
        elif schema["type"] == "array":
            self.written += space + "["
            for place in range(self.count):
                self.written += "," if place else ""
                self.fill(schema["items"])
            self.written += "]"
        elif schema["type"] == "boolean":
            self.written += self._choose([space + "true", space + "false"])
        else:
            self.written += space + '"'
            self.written += self._choose([f'{each}"' for each in schema["enum"]]) if "enum" in schema else self._text()

    def _tokens(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _draw(self, logits: Any) -> int:
        """The likeliest after adding Gumbel noise, which is a draw by the probabilities at that temperature."""
        return int((logits + self.temperature * self.random.gumbel(size=len(logits))).argmax())

    def _choose(self, words: list[str]) -> str:
        so_far, candidates = self._tokens(self.written), {word: self._tokens(word) for word in words}
        while len(candidates) > 1:
            options = sorted({tokens[0] for tokens in candidates.values()})
            token = options[self._draw(self.next_logits(so_far)[options])] if len(options) > 1 else options[0]
            so_far.append(token)
            candidates = {word: tokens[1:] for word, tokens in candidates.items() if tokens[0] == token}
        return next(iter(candidates))

    def _text(self) -> str:
        start, text = self._tokens(self.written), ""
        tokens: list[int] = []
        while len(tokens) < MAX_TOKENS_PER_TEXT and '"' not in text and "\n" not in text:
            if (token := self._draw(self.next_logits(start + tokens))) in self.ends:
                break
            tokens.append(token)
            text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        return json.dumps(text.replace("\n", '"').partition('"')[0].rstrip("\\"), ensure_ascii=False)[1:]
