"""Llama and T5 models on a CPU, with CTranslate2, which needs no torch. Its tokens are the ids, written as text."""

import ctypes
import platform
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ctranslate2
import numpy as np
import transformers

from forwhom.models.backends.cpu_weights import write_converted
from forwhom.models.backends.language_model import Logits, end_tokens, source_of
from forwhom.models.backends.weights import require_runnable
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stopped

_M_MMAP_THRESHOLD, _LARGE_BYTES = -3, 1 << 18


def _give_back_large_blocks() -> None:
    """glibc would keep the weights that converting has freed, which adds 350 MB to the built-in judge's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)


def _written(tokens: Iterable[int]) -> list[str]:
    return list(map(str, tokens))


class CpuNetwork:
    def __init__(self, spec: ModelSpec, seed: int, check: Callable[[], None]) -> None:
        source, self._check = source_of(spec, "cpu"), check
        config = transformers.AutoConfig.from_pretrained(**source)
        folder = _downloaded(source)
        require_runnable(spec.model, folder / "config.json")  # a run may be resumed where there is no torch
        self.generation_config = (
            transformers.GenerationConfig.from_pretrained(folder)
            if (folder / "generation_config.json").exists()
            else transformers.GenerationConfig.from_model_config(config)
        )
        self._is_seq2seq = bool(config.is_encoder_decoder)
        ctranslate2.set_random_seed(seed % 2**32)
        _give_back_large_blocks()
        # Converting takes seconds, and a kept copy would take twice the download's disk space.
        with TemporaryDirectory(prefix="forwhom-weights-") as converted:
            write_converted(folder, config, converted, quantized=spec.quantized)
            loader = ctranslate2.Translator if self._is_seq2seq else ctranslate2.Generator
            self._model = loader(converted, device="cpu", compute_type="int8" if spec.quantized else "float32")

    def generate(self, prompts: list[list[int]], settings: dict[str, Any], tokenizer: Any) -> list[list[int]]:
        options = {
            "end_token": sorted(end_tokens(tokenizer, self.generation_config)),
            "repetition_penalty": self.generation_config.repetition_penalty or 1,
            "callback": lambda step: self._is_stopped(),
        }
        if settings["do_sample"]:
            options |= {
                "sampling_topk": 0,
                "sampling_temperature": settings["temperature"],
                "sampling_topp": settings["top_p"],
            }
        results = self._decode(prompts, [], settings["max_new_tokens"], **options)
        self._check()  # or a reply that the stop cut short would be stored
        return [[*map(int, each.hypotheses[0])] if self._is_seq2seq else each.sequences_ids[0] for each in results]

    def next_logits(self, prompt: list[int], begun: list[int]) -> Logits:
        self._check()
        (result,) = self._decode([prompt], begun, 1, return_logits_vocab=True)
        return np.array(result.logits[0][-1], dtype=np.float32).ravel()

    def _decode(self, prompts: list[list[int]], begun: list[int], length: int, **options: Any) -> Any:
        options |= {"beam_size": 1, "return_end_token": True}
        if not self._is_seq2seq:
            starts = [_written([*prompt, *begun]) for prompt in prompts]
            return self._model.generate_batch(starts, max_length=length, include_prompt_in_result=False, **options)
        return self._model.translate_batch(
            [*map(_written, prompts)],
            [_written(begun)] if begun else None,
            max_input_length=0,  # which cuts nothing
            min_decoding_length=0,
            max_decoding_length=len(begun) + length,
            **options,
        )

    def _is_stopped(self) -> bool:
        try:
            self._check()
        except Stopped:
            return True
        return False


def _downloaded(source: dict[str, Any]) -> Path:
    from huggingface_hub import snapshot_download

    name, wanted = source["pretrained_model_name_or_path"], ["model*.safetensors", "*config.json"]
    return Path(
        snapshot_download(name, revision=source["revision"], allow_patterns=wanted) if "revision" in source else name
    )
