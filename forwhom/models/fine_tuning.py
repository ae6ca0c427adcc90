"""LoRA fine-tuning on chats, with PEFT. Importing this imports torch."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from forwhom.core.errors import UsageError
from forwhom.models.backends.language_model import source_of
from forwhom.models.backends.torch_network import best_device
from forwhom.models.calls import Message
from forwhom.models.lora import LoraSettings
from forwhom.models.spec import ModelSpec

log = logging.getLogger(__name__)

UNSCORED = -100  # the label of a token that no loss is taken on
_STATE = "trainer_state.json"  # the last file of a checkpoint to be written


def fine_tune(
    base: ModelSpec, lora: LoraSettings, examples: Path, held_out: Path, work: Path, is_stopped: Callable[[], bool]
) -> dict[str, Any] | None:
    """Goes on from the last checkpoint in `work`, and leaves the best in `work/merged`. None if it was stopped."""
    source = source_of(base, device := best_device())
    if transformers.AutoConfig.from_pretrained(**source).is_encoder_decoder:
        raise UsageError(f"{base.model} is an encoder-decoder model. Name a chat model, such as one of Qwen's.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(**source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if not tokenizer.chat_template:
        raise UsageError(f"{base.model} has no chat template. Name its instruction-tuned version.")
    is_half = device == "cuda" and torch.cuda.is_bf16_supported()
    transformers.set_seed(lora.seed)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        **source, dtype=torch.bfloat16 if is_half else torch.float32
    )
    adapter = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    last = _last_checkpoint(work)
    arguments = transformers.TrainingArguments(
        output_dir=str(work),
        max_steps=lora.steps,
        learning_rate=lora.learning_rate,
        warmup_steps=round(lora.warmup * lora.steps),
        lr_scheduler_type="linear",
        weight_decay=0,
        # One chat at a time needs no padding and the least memory, and the batch's gradient is the same.
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=lora.batch_size,
        activation_checkpointing=device == "cuda",
        bf16=is_half,
        eval_strategy="steps",
        eval_steps=lora.checkpoint_steps,
        save_steps=lora.checkpoint_steps,
        eval_on_start=last is None,
        prediction_loss_only=True,
        label_names=["labels"],
        logging_strategy="no",
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
        seed=lora.seed,
    )
    trainer = transformers.Trainer(
        peft.get_peft_model(model, adapter),
        arguments,
        train_dataset=_encoded(examples, tokenizer, base),
        eval_dataset=_encoded(held_out, tokenizer, base),
        data_collator=transformers.default_data_collator,
        callbacks=[progress := _Progress(is_stopped)],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if last:
        log.info("Going on from step %s.", last.name.partition("-")[2])
    if not last or last.name != f"checkpoint-{lora.steps}":
        trainer.train(resume_from_checkpoint=last and str(last))
    if progress.was_stopped:
        return None

    history = json.loads((work / f"checkpoint-{lora.steps}" / _STATE).read_text())["log_history"]
    losses = {entry["step"]: entry["eval_loss"] for entry in history if "eval_loss" in entry}
    best = min(filter(None, losses), key=losses.__getitem__)
    peft.set_peft_model_state_dict(trainer.model, peft.load_peft_weights(str(work / f"checkpoint-{best}")))
    trainer.model.merge_and_unload().save_pretrained(work / "merged")
    tokenizer.save_pretrained(work / "merged")
    return {
        "best_step": best,
        "losses": [{"step": step, "loss": loss} for step, loss in losses.items()],
        "device": device,
    }


def _encoded(path: Path, tokenizer: Any, base: ModelSpec) -> list[dict[str, list[int]]]:
    """The loss is taken on the reply alone."""

    def encode(messages: list[Message]) -> dict[str, list[int]]:
        prompt = tokenizer.apply_chat_template(messages[:-1], tokenize=False, add_generation_prompt=True)
        texts = [prompt, messages[-1]["content"] + tokenizer.eos_token]
        asked, reply = tokenizer(texts, add_special_tokens=False)["input_ids"]
        if base.context_window and len(asked) + len(reply) > base.context_window:
            raise UsageError(f"An example is longer than {base.model}'s context. Lower --option top_k.")
        return {"input_ids": asked + reply, "labels": [UNSCORED] * len(asked) + reply}

    with path.open(encoding="utf-8") as lines:
        return [encode(json.loads(line)["messages"]) for line in lines]


def _last_checkpoint(work: Path) -> Path | None:
    """One that a kill cut short is passed over."""
    for folder in sorted(work.glob("checkpoint-*"), key=lambda each: -int(each.name.partition("-")[2])):
        try:
            json.loads((folder / _STATE).read_text())
        except (OSError, ValueError):
            continue
        return folder
    return None


class _Progress(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, is_stopped: Callable[[], bool]) -> None:
        self._is_stopped, self.was_stopped = is_stopped, False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == state.max_steps:
            control.should_evaluate = control.should_save = True
        elif self._is_stopped():
            self.was_stopped = control.should_save = control.should_training_stop = True

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        log.info("Step %d of %d: held-out loss %.4f", state.global_step, args.max_steps, metrics["eval_loss"])
