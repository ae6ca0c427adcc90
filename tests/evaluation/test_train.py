"""`train`, on a real model of SmolLM2's kind with its tokenizer, and weights few enough for a test."""

import json
from pathlib import Path

import pytest

from forwhom.evaluation.planning import SMOKE_TARGET

pytest.importorskip("peft")

pytestmark = pytest.mark.torch

SMALL = ["--model", "local/base", "--steps", 4, "--checkpoint-steps", 2, "--batch-size", 2, "--learning-rate", 0.02]


@pytest.fixture
def questions(cli, write, unvalidated):
    import transformers

    source = SMOKE_TARGET.removeprefix("local/")
    sizes = {"num_hidden_layers": 1, "hidden_size": 24, "intermediate_size": 24, "head_dim": 8}
    config = transformers.AutoConfig.from_pretrained(source, **sizes, num_attention_heads=3, num_key_value_heads=3)
    transformers.set_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("base")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained("base")

    def build(name, *numbers, file="own"):
        rows = [{"question": f"Question {n}?", "profile": [f"Post {n}"], "aspects": ["low cost"]} for n in numbers]
        cli("build", "lamp-qa", "--from", write(f"{name}/{file}.json", rows), "--name", name)

    build("taught", *range(8))
    build("held", 6, 20, 21)
    build("exam", 7, 21, 30, file="mine_test")
    return ["--dataset", "taught", "--validation", "held", *SMALL]


def test_a_training_that_dies_goes_on_to_the_same_planner_which_runs_as_tuned(questions, cli, endpoint, rows):
    from forwhom.models import fine_tuning

    whole = cli("train", "lamp-qa", *questions, "--output", "whole", "--json").json
    losses = [each["loss"] for each in whole["losses"]]
    assert (len(losses), min(losses) < losses[0]) == (3, True)
    assert (whole["examples"], whole["validation_examples"]) == (6, 2)
    assert [whole["dataset"]["version"]] == [*rows("SELECT version FROM datasets WHERE dataset = 'taught'")[0]]
    seen = "".join(path.read_text() for path in Path("whole").glob("*/*.jsonl"))
    assert [n for n in (0, 20, 7, 21, 30) if f"Question {n}?" in seen] == [0, 20]

    def dying(self, args, state, control, **_):
        assert state.global_step < 3

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fine_tuning._Progress, "on_step_end", dying)
        cli("train", "lamp-qa", *questions, code=1)
    Path("planner/checkpoints/checkpoint-4").mkdir()  # as a kill while saving leaves it
    assert "differs in its settings" in cli("train", "lamp-qa", *questions, "--rank", 4, code=2).err
    resumed = cli("train", "lamp-qa", *questions)
    assert "Going on from step 2" in resumed.err
    record = json.loads(Path("planner/forwhom-training.json").read_text())
    assert [each["loss"] for each in record["losses"]] == pytest.approx(losses, abs=1e-5)
    assert cli("train", "lamp-qa", *questions).out == resumed.out

    flags = ["--condition", "rag", "--condition", "planpers", "--option", "planner=local/planner", "--max-tokens", 4]
    summary = cli("run", "lamp-qa", "--dataset", "exam", *flags, "--min-scored", 0, *endpoint.flags, "--json").json
    assert {row["method"] for row in summary["remedies"]} == {"fine-tuned planner: local/planner"}
    assert rows("SELECT count(*) FROM calls WHERE role = 'helper'") == [(3,)]


def test_test_questions_a_model_at_an_endpoint_and_a_used_folder_are_refused(questions, cli, refused, write):
    for flags, said in [
        (["--dataset", "exam"], "holds test questions"),
        (["--validation", "test"], "is the dataset that is evaluated"),
        (["--model", "gpt-4o"], "at an endpoint"),
        (["--steps", 0], "steps should be greater than 0"),
        (["--output", write("mine/notes.txt", "x").parent], "already holds something else"),
    ]:
        assert said in refused("train", "lamp-qa", *questions, *flags)
    assert "Every question of 'taught'" in cli("train", "lamp-qa", *questions, "--validation", "taught", code=2).err
    cli("train", "lamp-qa", *questions)  # the mistake has not claimed the folder
