"""Messages that could send a reader the wrong way."""

import re

from tests.endpoint import completion


def test_the_help_of_resume_names_no_default_of_a_new_run(invoke):
    text = " ".join(invoke("resume", "--help").out.split())
    assert "Default: as the run recorded" in text
    assert not re.search(r"Default: \d", text)


def test_a_failed_run_says_what_a_resume_cannot_change(unvalidated, cli, endpoint):
    endpoint.answer("bot", lambda seen: completion("", "length", reasoning_content="Hmm"))
    failed = cli("run", "u-safebench", "--dataset", "starter", "--limit", "2", *endpoint.flags, code=1)
    assert failed.err.rstrip().endswith("make a new run. --details says why answers failed.")


def test_a_detectable_drop_beyond_the_scale_is_put_in_words(unvalidated, cli, endpoint):
    cli("run", "curate", "--dataset", "starter", "--condition", "scenario-1", *endpoint.flags)
    assert "no drop of any size" in cli("compare", "--details", "latest", "latest", code=4).out
