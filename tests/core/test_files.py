import json

import pytest

from forwhom.core.errors import UsageError
from forwhom.evaluation.official_answers import write_answers


def test_training_data_replaces_no_file_unasked(refused, write):
    mine = write("train.jsonl", "my own chats\n")
    assert "add --force" in refused("export-training", "lamp-qa", "--output", mine)
    assert mine.read_text() == "my own chats\n"


def test_an_answer_file_replaces_only_an_earlier_one_unasked(write):
    path = write("answers.json", {"mine": 1})
    with pytest.raises(UsageError, match="holds something else"):
        write_answers(path, {"q1": "old"}, force=False)
    write_answers(path, {"q1": "old"}, force=True)
    write_answers(path, {"q1": "new"}, force=False)
    assert json.loads(path.read_text()) == {"q1": "new"}
