"""Any transformers model, on torch, and on a GPU where there is one."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
import transformers

from forwhom.models.backends.language_model import Logits, source_of
from forwhom.models.calls import Reply, Request
from forwhom.models.spec import ModelSpec


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


class TorchNetwork:
    def __init__(self, spec: ModelSpec, seed: int, check: Callable[[], None]) -> None:
        self._device = best_device()
        source = source_of(spec, self._device)
        self._is_seq2seq = bool(transformers.AutoConfig.from_pretrained(**source).is_encoder_decoder)
        loader = transformers.AutoModelForSeq2SeqLM if self._is_seq2seq else transformers.AutoModelForCausalLM
        # Half precision is slower than full on most CPUs.
        dtype = torch.float32 if self._device == "cpu" else "auto"
        self._model = loader.from_pretrained(**source, dtype=dtype).to(self._device).eval()
        self._model.register_forward_pre_hook(lambda *_: check())
        self.generation_config = self._model.generation_config
        self._last_judged: tuple[list[int], Any] = ([], None)
        torch.manual_seed(seed)

    def generate(self, prompts: list[list[int]], settings: dict[str, Any], tokenizer: Any) -> list[list[int]]:
        batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(self._device)
        with torch.inference_mode():
            output = self._model.generate(
                **batch, pad_token_id=tokenizer.pad_token_id, return_dict_in_generate=True, **settings
            )
        return list(output.sequences[:, 1 if self._is_seq2seq else max(map(len, prompts)) :].tolist())

    def next_logits(self, prompt: list[int], begun: list[int]) -> Logits:
        with torch.inference_mode():
            logits: Logits = self._next_logits(prompt, begun).float().cpu().numpy()
        return logits

    def _next_logits(self, prompt: list[int], begun: list[int]) -> Any:
        """A judge's prompts mostly begin alike, so the work done on the last one's beginning is kept."""

        def row(tokens: list[int]) -> Any:
            return torch.tensor([tokens], device=self._device)

        if self._is_seq2seq:
            start = self._model.generation_config.decoder_start_token_id
            return self._model(input_ids=row(prompt), decoder_input_ids=row([start, *begun])).logits[0, -1]
        tokens, (earlier, cache), self._last_judged = [*prompt, *begun], self._last_judged, ([], None)
        common = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(tokens[:-1], earlier, strict=False)))
        if common:
            cache.crop(common - len(earlier))
        output = self._model(
            input_ids=row(tokens[common:]), cache=cache if common else None, use_cache=True, logits_to_keep=1
        )
        cache = output.get("cache")
        if common and cache.get_seq_length() != len(tokens):
            raise RuntimeError("it ignored its cache, and so saw only the end of the prompt")
        # Sliding-window and recurrent layers cannot be wound back.
        if {type(layer).__name__ for layer in getattr(cache, "layers", [])} == {"DynamicLayer"}:
            self._last_judged = (tokens, cache)
        return output.logits[0, -1]


class Embedder:
    """Masked mean pooling, as Contriever has it. Normalised where a sentence-transformers model asks for that."""

    def __init__(self, spec: ModelSpec, check: Callable[[], None]) -> None:
        source = source_of(spec, best_device())
        self.model = transformers.AutoModel.from_pretrained(**source, dtype=torch.float32).to(best_device()).eval()
        self.model.register_forward_pre_hook(lambda *_: check())
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(**source)
        self._length = min(self._tokenizer.model_max_length, self.model.config.max_position_embeddings)
        try:
            name, revision = source["pretrained_model_name_or_path"], source.get("revision")
            modules = transformers.utils.cached_file(name, "modules.json", revision=revision)
        except OSError:
            modules = None
        self._normalises = bool(modules) and "Normalize" in Path(modules).read_text(encoding="utf-8")

    def complete(self, requests: list[Request]) -> list[Reply]:
        return [self._embed([message["content"] for message in request.messages]) for request in requests]

    def _embed(self, texts: list[str]) -> Reply:
        batch = self._tokenizer(texts, padding=True, truncation=True, max_length=self._length, return_tensors="pt")
        with torch.inference_mode():
            states = self.model(**batch.to(self.model.device)).last_hidden_state
        mask = batch["attention_mask"].unsqueeze(-1)
        vectors = (states * mask).sum(1) / mask.sum(1)
        if self._normalises:
            vectors = torch.nn.functional.normalize(vectors)
        return Reply("ok", input_tokens=int(mask.sum()), output_tokens=0, vectors=vectors.tolist())
