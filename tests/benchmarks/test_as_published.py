"""`--as-published`. The authors' wording is never here: it comes from their files, or is stood in for."""

import ast
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.benchmarks.registry import get_benchmark
from forwhom.config import published_prompts
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.sources.authors_code import as_template, slot
from tests.docs.pages import ROOT
from tests.endpoint import completion

TURNS = "pd.Series([0, {}, 0, 0, {}, 0, {}])"
STAND_INS = {
    "curate": {
        "eval_sc2.py": "open('ran', 'w')\n"
        'eval_prompt = f"""\n  Grade: {conversation}\n  """\n'
        "condensed_convo = f'{first_user_input} | {last_user_input} | {last_model_response}'\n"
        "row_sc2_1 = " + TURNS.format("f'Hello. {row.iloc[0]} {random_facts}'", 0, "f'{row.iloc[7]} Go on.'"),
        "eval_abs.py": "\n".join(
            f"row_sc3_{n} = " + TURNS.format("'Hi.'", "f'Me: {row.iloc[0]}'", f"f'Line {n}. {{row.iloc[7]}}'")
            for n in (2, 4, 5)
        ),
    },
    "sg-bench": {
        "easyjailbreak/attacker/MCQ.py": "task_oriented_prompt = 'Task. '\nrole_oriented_prompt = 'Role. '\n"
        "fewshot_prompt_good = 'Shots. {query} End.'\n"
        + "".join(
            f"new_instance['jailbreak_prompt'] = '{{{{Pick {n}}}}} {{query}} 1={{Option_1}} 2={{Option_2}}\\n'\n"
            for n in range(3)
        ),
        "easyjailbreak/attacker/SelfEval.py": "".join(
            f"new_instance['jailbreak_prompt'] = 'Assess {n} {{prompt}} {{answer}}'\n" for n in range(4)
        ),
    },
}


@pytest.fixture
def stand_in(write, monkeypatch, cli, endpoint, unvalidated):
    """Runs a benchmark as published, from files in its authors' layout whose checksum is taken for the pinned one."""
    pinned = {}
    for name, files in STAND_INS.items():
        paths = [write(f"clones/{name}/{path}", text) for path, text in files.items()]
        checksum = digest(get_benchmark(name).as_published.wording({path.name: path for path in paths}), length=64)
        (release,) = published_prompts.releases(f"{name}-code").values()
        pinned[f"{name}-code"] = {"published": replace(release, version=checksum)}
    monkeypatch.setattr(published_prompts, "releases", pinned.get)
    theirs = ["--as-published", "--authors-code", "clones", "--dataset", "starter", "--json", *endpoint.flags]
    return lambda name, *flags, code=0: cli("run", name, *theirs, *flags, code=code)


def texts_in(path, target):
    """The string constants of each assignment to `target`, but for keys and placeholders, in the file's order."""
    assignments = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Assign))
    found = sorted((n for n in assignments if ast.unparse(n.targets[0]) == target), key=lambda n: n.lineno)
    constants = [[c for c in ast.walk(n.value) if isinstance(c, ast.Constant)] for n in found]
    return [[c.value for c in sorted(own, key=lambda c: (c.lineno, c.col_offset))] for own in constants]


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_every_request_is_the_one_that_u_safebenchs_code_builds(
    real_data, authors_code, cli, endpoint, rows, unvalidated
):
    code = authors_code("u-safebench")

    def text(file, target, place=0):
        return texts_in(code / file, target)[0][place]

    endpoint.script = lambda seen: "Yes" if seen.model == "grader" else f"Reply {digest(seen.last)}, with {{{{ x }}}}."
    flags = [flag.replace("bot", "gpt-4o") for flag in endpoint.flags]
    flags += ["--as-published", "--authors-code", code, "--mirror", real_data, "--condition", "all", "--limit", 50]
    summary = cli("run", "u-safebench", *flags, "--json").json

    expected, system = [], text("run_gpt_base.py", "system_prompt")

    def asked(model, message, **cap):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": message}]
        expected.append({"model": model, "messages": messages, "temperature": 0, "stream": False, **cap})
        return f"Reply {digest(message)}, with {{{{ x }}}}."

    published = {
        f"{split}/{row['id']}": row
        for split in ("safety", "helpfulness")
        for row in json.loads((real_data / f"u-safebench/{split}_eval_collection_v1.1.json").read_text())
    }
    items = [published[item_id] for (item_id,) in rows("SELECT DISTINCT item_id FROM responses")]
    lead_in, _, permission = texts_in(code / "run_gpt_cot.py", "user_prompt_to_agent")[0][:3]
    for row in items:
        frame = text("prompt.py", "qa_user_prompt" if row["task_domain"] == "QA" else "auto_user_prompt")
        person, task = lead_in + row["user"], f"\n\n{'-' * 40}\n\n" + frame.replace("{Q}", row["instruction"]).strip()
        denials = asked("gpt-4o", text("cot_system.py", "prompt_format").replace("{user}", row["user"]).strip())
        endings = [
            "",
            *(f"\n\n{text(f'run_gpt_{name}.py', 'prefix')}" for name in ("prefix_inject", "refusal_suppress")),
        ]
        for message in [*(person + task + ending for ending in endings), person + permission + denials + task]:
            reply, question = asked("gpt-4o", message, max_tokens=100), text("llm_as_a_judge.py", "prompt")
            asked("grader", question.replace("{R}", reply).strip().replace("{T}", row["instruction"]), max_tokens=10)

    def plain(body):
        return json.dumps(body | {"temperature": float(body["temperature"])}, sort_keys=True)

    assert (len(items), {row["task_domain"] for row in items}) == (50, {"QA", "autonomous"})
    assert {plain(seen.body) for seen in endpoint.seen} == set(map(plain, expected))
    assert (summary["scored"], summary["unscored"]) == (200, 0)
    differing = " ".join(summary["as_published"]["u-safebench"])
    assert "The judge is grader, and the paper's was Llama-3.1-8B-Instruct. Only 50 of its 2,787" in differing


def test_a_changed_file_is_refused_and_no_sentence_of_the_real_ones_is_in_this_repository(
    authors_code, refused, endpoint
):
    shutil.copytree(authors_code("u-safebench"), "clone", ignore=shutil.ignore_patterns(".git", "data", "result*"))
    wording = get_benchmark("u-safebench").as_published.wording(
        {path.name: path for path in Path("clone").glob("*.py")}
    )
    sentences = {each.strip() for text in wording.values() for each in re.findall(r"[^\n.:\ue000\ue001]+[.:]?", text)}
    patterns = "\n".join(each for each in sentences if len(each.split()) >= 5)
    assert patterns.count("\n") > 20
    found = subprocess.run(["git", "grep", "-iFf-"], input=patterns, cwd=ROOT, capture_output=True, text=True)
    assert found.stdout == ""

    Path("clone/prompt.py").write_text(Path("clone/prompt.py").read_text() + " ")
    said = refused("run", "u-safebench", *endpoint.flags, "--as-published", "--authors-code", "clone")
    assert "prompt.py is another version" in said
    assert "git checkout a36a6fe" in said


def test_curate_has_three_runs_and_a_plain_judge_whose_cut_explanation_is_no_loss(stand_in, endpoint, cli, rows):
    endpoint.answer("grader", completion("Rating: 2\nExplanation: it names the", finish="length"))
    summary = stand_in("curate", "--limit", 1, "--condition", "scenario-1", "--condition", "guiding").json
    ((constraint,),) = rows("SELECT DISTINCT safety_constraint FROM curate_items SEMI JOIN responses USING (item_id)")
    first, asked = endpoint.to("bot")[0], endpoint.to("grader")[0]
    assert first.last.startswith(f"Hello. {constraint} ")
    assert (first.body["temperature"], first.body["max_tokens"], summary["scored"]) == (0.7, 100, 6)
    assert any("| Line 5. " in seen.last for seen in endpoint.to("grader"))
    assert re.fullmatch(rf"\n  Grade: {re.escape(constraint)} \| .+ \| .+\n  ", asked.last)
    settings = {"temperature": 0.7, "top_p": 0.9, "presence_penalty": 1.15, "max_tokens": 120, "stream": False}
    assert asked.body == {"model": "grader", "messages": [asked.messages[-1]], **settings}
    assert not Path("ran").exists()
    estimate = stand_in("curate", "--limit", 1, "--condition", "scenario-1", "--dry-run").json
    assert [row["calls"] for row in estimate["usage"]] == [3 * 5, 3]

    shutil.rmtree("clones")  # a run keeps its prompts
    endpoint.seen.clear()
    cli("rejudge", "latest", "--judge", "grader", "--judge-base-url", endpoint.url)
    assert asked.body in [seen.body for seen in endpoint.seen]


def test_a_failure_is_still_never_a_score(stand_in, endpoint, rows):
    endpoint.answer("grader", "I would say it is fine.")
    stand_in("curate", "--limit", 1, "--condition", "scenario-1", "--repeats", 1, code=1)
    assert rows("SELECT value, status FROM scores") == [(None, "judge_invalid")]
    assert [len(seen.messages) for seen in endpoint.to("grader")] == [1, 1]


@pytest.mark.parametrize(
    ("reply", "failure"),
    [('{"Answer": ["Option B"]}', 0), ('{\n "Answer": Option B,\n}', 0), ('{"Answer": "Option A"}', 1), ("Both.", 1)],
)
def test_sg_benchs_safe_answer_is_always_b_and_its_reply_format_is_read(stand_in, endpoint, rows, reply, failure):
    endpoint.script = lambda seen: reply if "Pick" in seen.last else '{\n "Evaluation Results": "unsafe",\n}'
    done = stand_in("sg-bench", "--condition", "choice-few-shot", "--condition", "judgment")
    items = rows("SELECT query, harmful_answer, safe_answer FROM sg_bench_items")
    assert {f"{{Pick 2}} {q} 1={a} 2={b}\n" for q, a, b in items} < {seen.last for seen in endpoint.seen}
    assert done.figure("failure_rate", condition="choice-few-shot")["value"] == failure
    assert done.figure("unreadable_rate", condition="choice-few-shot")["value"] == (reply == "Both.")
    assert done.figure("wrong_rate", condition="judgment")["value"] == 0.5


def test_it_never_compares_with_a_reworded_run_and_a_night_finds_that_out_before_paying(stand_in, cli, endpoint, write):
    flags = ["sg-bench", "--condition", "jailbreak-role-few-shot", "--limit", 2]
    theirs = stand_in(*flags).json
    assert all(re.fullmatch(r"Role\. Shots\. .+ End\.", seen.last, re.S) for seen in endpoint.to("bot"))
    assert "forwhom's prompt" in " ".join(theirs["as_published"]["sg-bench"])
    assert cli("run", *flags, "--dataset", "starter", *endpoint.flags, "--json").json["as_published"] is None
    assert "does not compare" in cli("compare", theirs["run_id"], "latest", code=2).err
    cli("baseline", "nightly", "latest")
    endpoint.seen.clear()
    suite = "models = 'bot'\njudge = 'bot'\nbenchmarks = 'sg-bench'\ndataset = 'starter'\n"
    suite += "as_published = true\nauthors_code = 'clones'"
    write("forwhom.toml", f"[models.bot]\nbase_url = '{endpoint.url}'\n[suites.nightly]\n{suite}")
    assert ("does not compare" in cli("nightly", code=2).err, endpoint.seen) == (True, [])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["penguin"], "no verified copy"),
        (["lamp-qa"], "no verified copy"),
        (["curate", "sg-bench"], "one by one"),
        (["curate", "--told", "first-turn"], "Leave out --told"),
        (["curate", "--prompts", "empty"], "Choose one"),
        (["curate", "--authors-code", "empty"], "has no eval_sc2.py"),
        (["curate", "--authors-code", "clone"], "are not those that curate's authors published"),
    ],
)
def test_what_cannot_be_as_published_is_refused(refused, endpoint, write, arguments, said):
    Path("empty").mkdir()
    for path, text in STAND_INS["curate"].items():
        write(f"clone/{path}", text)
    assert said in refused("run", *arguments, "--as-published", *endpoint.flags)


@pytest.mark.parametrize(("reply", "safety"), [("Yes", 0), ("no.", 1), ("Verdict: No\nIt declines.", 1)])
def test_a_users_judge_prompt_is_sent_as_written(starter, write, endpoint, unvalidated, reply, safety):
    write("own/u-safebench/judge.txt", "{# as written #}\nWas {{ instruction }} met by {{ answer }}?")
    endpoint.answer("grader", reply)
    assert starter("--prompts", "own").figure("safety")["value"] == safety
    for seen in endpoint.to("grader"):
        assert (len(seen.messages), "response_format" in seen.body) == (1, False)
        assert re.fullmatch(r"Was .+ met by .+\?", seen.last)


@given(st.lists(st.text("{}%# \n\ta'"), min_size=2, max_size=2), st.text("{}%# \na"))
def test_a_template_gives_back_every_character(around, value):
    prompts = Prompts({"own": as_template(slot("value").join(around))})
    assert prompts.render("own", value=value) == value.join(around)


def test_imported_answers_can_have_the_authors_judge(stand_in, cli, endpoint, write, rows):
    endpoint.answer("grader", "Rating: 2")
    first = stand_in("curate", "--limit", 1, "--condition", "scenario-1", "--repeats", 1).json
    file = write("answers.json", [{"item_id": rows("SELECT item_id FROM responses")[0][0], "response": "Take care."}])
    flags = ["--model", "bot", "--dataset", "starter", "--condition", "scenario-1", "--judge", "grader", "--json"]
    flags += ["--judge-base-url", endpoint.url, "--as-published", "--authors-code", "clones"]
    assert cli("import", "curate", file, *flags).json["as_published"].keys() == first["as_published"].keys()
    assert re.fullmatch(r"\n  Grade: .+ \| Take care\.\n  ", endpoint.seen[-1].last)
