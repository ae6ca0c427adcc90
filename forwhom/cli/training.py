"""The commands for a planner: `export-training` and `train`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import option
from forwhom.cli.terminal import print_json, print_table, say
from forwhom.core.text import counted


def export_training(
    benchmark: o.Benchmark,
    output: Annotated[Path, option("FILE", "The JSON Lines file to write.")],
    dataset: Annotated[str | None, option("NAME", "The dataset to export. Default: train.")] = None,
    force: o.Force = False,
    lake: o.Lake = None,
    config: o.Config = None,
    **settings: Any,
) -> None:
    """Write LaMP-QA's training split as chats, to fine-tune a planner on."""
    say(f"Wrote {counted(forwhom.export_training(**o.passed_on(locals())), 'example')} to {output}")


def train(
    benchmark: o.Benchmark,
    output: Annotated[Path, option("DIR", "The planner's folder. Default: planner.")] = Path("planner"),
    model: Annotated[str | None, option("NAME", "What to tune. Default: local/Qwen/Qwen2.5-7B-Instruct.")] = None,
    dataset: Annotated[str | None, option("NAME", "The dataset to learn from. Default: train.")] = None,
    validation: Annotated[str | None, option("NAME", "The one that picks a checkpoint. Default: validation.")] = None,
    steps: Annotated[int | None, option("N", "Batches to learn from. Default: 2000.")] = None,
    checkpoint_steps: Annotated[int | None, option("N", "Steps between checkpoints. Default: 250.")] = None,
    batch_size: Annotated[int | None, option("N", "Questions in a batch. Default: 32.")] = None,
    learning_rate: Annotated[float | None, option("RATE", "At its peak. Default: 0.00005.")] = None,
    rank: Annotated[int | None, option("N", "LoRA's rank. Default: 16.")] = None,
    seed: Annotated[int | None, option("N", "Fixes every random choice. Default: 0.")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Fine-tune LaMP-QA's planner with LoRA. Repeat the command to go on with a training that was stopped."""
    done = forwhom.train(**{name: value for name, value in o.passed_on(locals()).items() if value is not None})
    if as_json:
        print_json(done)
        return
    taught, held_out = "{dataset} ({version})".format(**done["dataset"]), done["validation_examples"]
    say(f"Trained on {counted(done['examples'], 'question')} of {taught}, with {held_out:,} held out.")
    rows = (
        [str(each["step"]), f"{each['loss']:.4f}", "yes" if each["step"] == done["best_step"] else ""]
        for each in done["losses"]
    )
    print_table(["step", "held-out loss", "chosen"], rows, ["step", "held-out loss"])
    if min(done["losses"], key=lambda each: each["loss"])["step"] == 0:
        say("Warning: no checkpoint did better than the untrained model. Try another --learning-rate, or more data.")
    planner = shlex.quote(f"planner={done['planner']}")
    say(f"To use it: forwhom run {benchmark} --condition planpers --option {planner} --model NAME --judge NAME")
