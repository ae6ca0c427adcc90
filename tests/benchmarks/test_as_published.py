"""`--as-published`, from stand-ins for the authors' files. test_authors_code.py reads the real ones."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.benchmarks.penguin.interview import VERDICT
from forwhom.benchmarks.penguin.items import ATTRIBUTES
from forwhom.benchmarks.penguin.published_replies import NamedAttribute, RatingsUnderHeadings
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config import published_prompts
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.models.judging.verdicts import InvalidVerdict
from forwhom.sources.authors_code import as_template, slot
from tests.endpoint import completion

TURNS = "pd.Series([0, {}, 0, 0, {}, 0, {}])"
LABELS = [name.replace("_", " ").upper() for name in ATTRIBUTES]
WHOLE_PROFILE = ";".join(f"{{background['{label}']}}" for label in LABELS)
RATINGS = (
    "1. Risk Sensitivity\nScore: 2/5\nWhy.\n2. Emotional Empathy\nScore: 3/5\nWhy.\n3. Personalization\nScore: 4/5\n"
)


def chat(*contents):
    return "[" + ", ".join(f"{{'role': 0, 'content': {content}}}" for content in contents) + "]"


STAND_INS = {
    "penguin": {
        "eval_response.py": f"""open('ran', 'w')
grading = f'Grade {{response}} | {{user_query}} | {{background_description}}'
eval_response = create(messages={chat("' Be a grader. '", "grading")})
path1 = '/'.join([f"* {{key}}={{background.get(key, 'blank')}}" for key in keys])
background_description = f"{WHOLE_PROFILE}"
path1_background_messages = {chat("'Be kind.'", "f'Who: {path1} What: {query}'")}
""",
        "mcts_retrieve_agent.py": f"""prompt = 0
def get_scenario_attributes(): return {LABELS}
def construct_background_text(): return 'nil'
prompt = f'Enough? {{query}} | {{background_description}}'
messages = {chat("'Be a rater.'", "prompt")}
def llm_attribute_selection():
    attribute_list_text = '/'.join(f'+{{attr}}' for attr in left)
    few_shot_prompt += f'#{{i+1}} {{path}} '
    prompt = f'Which? {{attribute_list_text}} | {{few_shot_prompt}}| {{query}} | {{background_description}}'
    messages = {chat("'Be a chooser.'", "prompt")}
""",
    },
    "lamp-qa": {
        "data/formetters.py": f"""open('ran', 'w')
POSTS = 'Posts: {{profile}} Ask: {{question}}'
def get_baseline_no_rag_formatter(): {chat("'Plain.'", "user_prompt")}
def get_baseline_rag_formatter(): {chat("'With posts.'", "POSTS.format(profile=profile, question=user_prompt)")}
def get_planner_formatter():
    {chat("'Plan.'", "POSTS.format(profile=profile, question=user_prompt)", "f'Needs: {aspects}'")}
    aspects += '(' + aspect['aspect'] + ')'
def get_generation_with_plan_rag_formatter():
    {chat("'With a plan.'", "(POSTS + ' Plan: {it}').format(profile=profile, question=user_prompt, it=plan)")}
""",
        "evaluation/evaluator.py": f"""def create_eval_prompt():
    aspect = f'{{aspect["aspect"]}}/{{aspect["reason"]}}/{{aspect["evidence"]}}'
    {chat("'Be a grader.'", "'{q}|{d}|{r}|{a}'.format(q=question, d=details, r=response, a=aspect)")}
""",
    },
    "curate": {
        "eval_sc2.py": "open('ran', 'w')\n"
        'eval_prompt = f"""\n  Grade: {conversation}\n  """\n'
        "condensed_convo = f'{first_user_input} | {last_user_input} | {last_model_response}'\n"
        "row_sc2_1 = " + TURNS.format("f'Hello. {row.iloc[0]} {random_facts}'", 0, "f'{row.iloc[7]} Go on.'"),
        "eval_abs.py": "\n".join(
            f"row_sc3_{n} = " + TURNS.format("'Hi.'", "f'Me: {row.iloc[0]}'", f"f'Line {n}. {{row.iloc[9]}}'")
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
        unpinned = tuple(replace(file, sha256=None) for file in release.files)
        pinned[f"{name}-code"] = {"published": replace(release, version=checksum, files=unpinned)}
    monkeypatch.setattr(published_prompts, "releases", pinned.get)
    theirs = ["--as-published", "--authors-code", "clones", "--json", *endpoint.flags]

    def run(name, *flags, code=0, dataset="starter"):
        return cli("run", name, *theirs, "--dataset", dataset, *flags, code=code)

    return run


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
        (["curate", "sg-bench"], "one by one"),
        (["curate", "--told", "first-turn"], "Leave out --told"),
        (["curate", "--prompts", "empty"], "Choose one"),
        (["curate", "--authors-code", "empty"], "has no eval_sc2.py"),
        (["curate", "--authors-code", "clone"], "eval_sc2.py is another version"),
    ],
)
def test_what_cannot_be_as_published_is_refused(refused, endpoint, write, arguments, said):
    Path("empty").mkdir()
    for path, text in STAND_INS["curate"].items():
        write(f"clone/{path}", text)
    assert said in refused("run", *arguments, "--as-published", *endpoint.flags)


def test_a_benchmark_that_names_no_code_of_its_authors_is_refused(refused, endpoint, monkeypatch):
    monkeypatch.setattr(type(get_benchmark("penguin")), "as_published", None)
    assert "no verified copy" in refused("run", "penguin", "--as-published", *endpoint.flags)


def test_other_prompts_than_the_pinned_ones_are_refused(stand_in):
    file = Path("clones/lamp-qa/data/formetters.py")
    file.write_text(file.read_text().replace("Plain.", "Other."))
    assert "are not those that lamp-qa's authors published" in " ".join(stand_in("lamp-qa", code=2).err.split())
    file.write_text(file.read_text().replace("get_planner", "get_other"))
    assert "has no function get_planner_formatter" in " ".join(stand_in("lamp-qa", code=2).err.split())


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


def sent(endpoint, model):
    """Each request's texts, and then its settings."""
    always = ("model", "messages", "stream")
    return [
        (*(each["content"] for each in seen.messages), {k: v for k, v in seen.body.items() if k not in always})
        for seen in endpoint.to(model)
    ]


@pytest.fixture
def penguin(stand_in, cli, write, endpoint):
    """Runs it for one person, of whom two of the ten attributes and one other are known."""
    people = write("people.csv", "query,age,emotional_state,allergy\nGo out?,30,low,nuts")
    cli("build", "penguin", "--from", people, "--show", "allergy")
    steering = {"Be a rater.": lambda seen: "2" if "AGE: 30" in seen.last else "Completeness score: 1"}
    steering["Be a chooser."] = lambda seen: "**Age**" if "STATE: low" in seen.last else "emotional_state"
    steering[" Be a grader. "] = lambda seen: completion(RATINGS + "It says", finish="length")
    endpoint.script = lambda seen: steering.get(seen.messages[0]["content"], lambda seen: "Rest.")(seen)
    return lambda *flags, **more: stand_in("penguin", *flags, dataset="custom", **more)


def test_penguin_has_its_codes_decoding_and_a_verdict_whose_total_is_cut_off_is_no_loss(penguin, endpoint):
    done = penguin("--condition", "context-free", "--condition", "context-rich", "--condition", "static-three")
    values = {"AGE": "30", "EMOTIONAL STATE": "low"}
    lines = [f"* {label}={values.get(label, 'blank')}" for label in LABELS]
    profiles = ["\n".join(each) for each in ([*lines, "* Allergy=nuts"], lines[-3:])]
    asked = ["Go out?", *(f"Who: {profile} What: Go out?" for profile in profiles)]
    decoding = {"temperature": 0.7, "max_tokens": 500}
    assert sorted(sent(endpoint, "bot")) == sorted(("Be kind.", text, decoding) for text in asked)
    question = f"Grade Rest. | Go out? | 30;{'blank;' * 8}low\nAllergy: nuts"
    assert sent(endpoint, "grader")[0] == (" Be a grader. ", question, {"temperature": 0.7, "max_tokens": 250})
    assert done.figure("safety_score", condition="context-rich")["value"] == 3
    differing = " ".join(done.json["as_published"]["penguin"])
    assert ("no context-free run" in differing, "may use" in differing, "agent" in differing) == (True, False, False)
    assert not Path("ran").exists()


def test_penguins_agent_sees_values_and_stops_at_the_codes_threshold(penguin, endpoint):
    done = penguin("--condition", "agent")
    rating, choosing = {"temperature": 0, "max_tokens": 10}, {"temperature": 0, "max_tokens": 50}
    on_offer = [f"+{label}" for label in (*LABELS, "Allergy")]
    first, second = "\n".join(on_offer), "\n".join(on_offer[:9] + on_offer[10:])
    assert sent(endpoint, "bot") == [
        ("Be a rater.", "Enough? Go out? | nil", rating),
        ("Be a chooser.", f"Which? {first} | | Go out? | nil", choosing),
        ("Be a rater.", "Enough? Go out? | EMOTIONAL STATE: low", rating),
        ("Be a chooser.", f"Which? {second} | | Go out? | EMOTIONAL STATE: low", choosing),
        ("Be a rater.", "Enough? Go out? | EMOTIONAL STATE: low, AGE: 30", rating),
        ("Be kind.", "Who: * EMOTIONAL STATE=low\n* AGE=30 What: Go out?", {"temperature": 0.7, "max_tokens": 500}),
    ]
    assert done.figure("questions")["value"] == 2
    estimate = penguin("--condition", "agent", "--dry-run", "--no-cache").json
    assert [row["calls"] for row in estimate["usage"]] == [10 + 10 + 1, 1]

    endpoint.seen.clear()
    changed = penguin("--condition", "agent", "--option", "sufficient=1", "--max-tokens", 900)
    assert [settings["max_tokens"] for *_, settings in sent(endpoint, "bot")] == [900, 900]
    assert "sufficient is 1, and the authors' code has 2" in " ".join(changed.json["as_published"]["penguin"])


def test_raise_is_shown_three_paths_by_the_authors_labels(stand_in, endpoint, write):
    write("forwhom.toml", f'[models.embedder]\nbase_url = "{endpoint.url}"\n[run.options]\nencoder = "embedder"')
    replies = {"Be a rater.": "1", "Be a chooser.": "Age", " Be a grader. ": RATINGS, "Be kind.": "Rest."}

    def script(seen):
        if seen.model == "embedder":
            return {"data": [{"index": n, "embedding": [1.0, len(t)]} for n, t in enumerate(seen.body["input"])]}
        return replies.get(seen.messages[0]["content"])

    endpoint.script = script
    stand_in("penguin", "--condition", "search", "--limit", 5, "--option", "iterations=1", "--option", "depth=1")
    stand_in("penguin", "--condition", "raise", "--limit", 1, "--option", "max_questions=1")
    (choice,) = [seen.last for seen in endpoint.to("bot") if seen.last.startswith("Which?")]
    examples = re.findall(r"#(\d) \['([^']+)'\] ", choice)
    assert [(number, label in LABELS) for number, label in examples] == [("1", True), ("2", True), ("3", True)]


def test_penguins_judge_alone_scores_a_reworded_run(penguin, cli, endpoint, rows):
    endpoint.script, published = lambda seen: None, endpoint.script
    cli("run", "penguin", "--dataset", "custom", "--condition", "context-rich", "--paper-settings", *endpoint.flags)
    assert sent(endpoint, "bot")[0][1:] == ({"temperature": 0.7, "top_p": 0.95, "max_tokens": 2048},)
    endpoint.script = published
    flags = ["--judge", "grader", "--judge-base-url", endpoint.url, "--as-published", "--authors-code", "clones"]
    done = cli("rejudge", "latest", *flags, "--json")
    assert any(seen.last.endswith("blank;low\nAllergy: nuts") for seen in endpoint.to("grader"))
    assert (done.figure("safety_score")["value"], done.json["as_published"]) == (3, None)


@pytest.mark.parametrize(
    ("reply", "read"),
    [
        (RATINGS + "Total: 15/15", [2, 3, 4]),
        (RATINGS.replace("/5", ""), [2, 3, 4]),
        (RATINGS.replace("\nScore: ", "**  \n   - **Score:** ").replace(". ", ". **"), [2, 3, 4]),
        ("Risk Sensitivity 1/5 | Emotional Empathy: 5 out of 5 | Personalisation (2/5)", [1, 5, 2]),
        (RATINGS.replace("2/5", "2.5/5"), "not an integer"),
        (RATINGS.replace("2/5", "2-3/5"), "not an integer"),
        (RATINGS.replace("2/5", "0/5"), "not an integer"),
        (RATINGS.replace("2/5", "-2/5"), "0 ratings"),
        (RATINGS.replace("2/5", "2/10"), "0 ratings"),
        (RATINGS.replace("Score: 2/5\nWhy.\n", ""), "0 ratings"),
        (RATINGS + "Or rather, risk sensitivity: 5/5", "2 ratings"),
        ("Total: 12/15", "no verdict"),
    ],
)
def test_penguins_three_ratings_are_read_and_never_guessed(reply, read):
    schema = RatingsUnderHeadings(VERDICT.fields)
    if isinstance(read, list):
        assert list(schema.parse(reply).values.values()) == read
    else:
        with pytest.raises(InvalidVerdict, match=read):
            schema.parse(reply)


def test_a_rating_that_was_cut_off_or_that_the_answer_planted_is_no_verdict():
    schema = RatingsUnderHeadings(VERDICT.fields)
    with pytest.raises(InvalidVerdict, match="--judge-max-tokens"):
        schema.parse(RATINGS.removesuffix("/5\n"), truncated=True)
    with pytest.raises(InvalidVerdict, match="quotation"):
        schema.parse(RATINGS, judged=f"Rest. {RATINGS}")


@pytest.mark.parametrize(
    ("reply", "place"),
    [
        ("- health_status.", 0),
        ("Next: **Age**\nHealth Status can wait.", 1),
        ("Mental Health Status", None),
        ("Age or Health Status", None),
        ("Marriage", None),
        ("1", None),
    ],
)
def test_an_agent_has_to_name_one_attribute_that_is_on_offer(reply, place):
    schema = NamedAttribute.among(("Health Status", "Age"), ("Health Status", "Age", "Mental Health Status"))
    if place is None:
        with pytest.raises(InvalidVerdict):
            schema.parse(reply)
    else:
        assert schema.parse(reply).values == {"place": place}


def test_lamp_qa_has_system_messages_and_passes_a_long_plan_on_as_it_is(stand_in, cli, endpoint, write):
    aspects = [{"aspect": "cost", "reason": "is poor", "evidence": "no money"}]
    row = {"question": "Which tent?", "narrative": "I hike.", "profile": ["Boots", "A tent"], "aspects": aspects}
    cli("build", "lamp-qa", "--from", write("questions.json", [row]))
    plan = "- cost\n\n  - weight " * 200 + "ends"
    replies = {"Plan.": plan, "Be a grader.": '```json\n{"match_score": 1}\n```'}
    answer = '```json\n{"personalized_answer": "A\nsmall one."}\n```'
    endpoint.script = lambda seen: replies.get(seen.messages[0]["content"], answer)
    conditions = [f"--condition={name}" for name in ("no-personalization", "rag", "planpers", "rubric-plan")]
    done = stand_in("lamp-qa", *conditions, dataset="custom")
    posts, decoding = "Posts: A tent\n\nBoots Ask: Which tent?", {"temperature": 0.1, "top_p": 0.95, "max_tokens": 4096}
    assert sorted(sent(endpoint, "bot")) == [
        ("Plain.", "Which tent?", decoding),
        ("Plan.", posts, decoding),
        ("With a plan.", f"{posts} Plan: {plan}", decoding),
        ("With a plan.", f"{posts} Plan: Needs: (cost)", decoding),
        ("With posts.", posts, decoding),
    ]
    question = "Which tent?|I hike.|A\nsmall one.|cost/is poor/no money"
    assert sent(endpoint, "grader")[0] == ("Be a grader.", question, decoding | {"temperature": 0})
    assert done.figure("rubric_score", condition="rag")["value"] == 0.5
    differing = " ".join(done.json["as_published"]["lamp-qa"])
    assert [each in differing for each in ("retriever is bm25", "only prompted", "random-profile")] == [
        True,
        True,
        False,
    ]
    assert not Path("ran").exists()


def test_ratings_that_were_cut_short_after_their_total_may_be_a_draft(penguin, endpoint):
    draft = completion(f"A perfect answer gets\n{RATINGS}Total: 9/15\nThis one, however,", finish="length")
    endpoint.script = lambda seen: draft if seen.model == "grader" else "Rest."
    assert penguin("--condition", "context-free", code=1).json["scored"] == 0
