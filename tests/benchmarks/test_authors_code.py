"""`--as-published` against clones of the authors' repositories. Their wording is never here, and their code never runs.

Each request is built again without forwhom's reader. A text is found in the pinned file, and filled in by place.
"""

import ast
import json
import math
import re
import subprocess
import unicodedata
import zlib
from functools import cache

import openpyxl
import pytest

from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import digest
from forwhom.sources.published import releases
from tests.docs.pages import ROOT

pytestmark = [pytest.mark.usefixtures("unvalidated"), pytest.mark.filterwarnings("ignore:invalid escape")]


@cache
def nodes_in(path):
    return list(ast.walk(ast.parse(path.read_text())))


def filled(node, *values):
    """A string, or an f-string with these values in its holes."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    left = list(values)
    text = "".join(part.value if isinstance(part, ast.Constant) else str(left.pop(0)) for part in parts)
    assert not left
    return text


def at(path, line, *values):
    """The longest string that starts on this line."""
    strings = [n for n in nodes_in(path) if isinstance(n, ast.JoinedStr | ast.Constant) and n.lineno == line]
    return filled(max(strings, key=lambda node: len(ast.unparse(node))), *values)


def numbers_at(path, line):
    """The numbers that the call on this line gives by keyword."""
    call = next(n for n in nodes_in(path) if isinstance(n, ast.Call) and n.lineno == line)
    return {each.arg: each.value.value for each in call.keywords if isinstance(each.value, ast.Constant)}


def assigned(path, target):
    found = [n for n in nodes_in(path) if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == target]
    return [n.value for n in sorted(found, key=lambda n: n.lineno)]


def reply_to(text):
    return f"Reply {digest(text)}, with {{{{ x }}}}."


class Expected(list):
    def add(self, model, texts, decoding, roles=("system", "user")):
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
        self.append({"model": model, "messages": messages, "stream": False, **decoding})

    def check(self, seen):
        def plain(body):
            return json.dumps(body | {"temperature": float(body["temperature"])}, sort_keys=True)

        sent, rebuilt = {plain(each.body) for each in seen if not each.is_probe}, set(map(plain, self))
        assert sorted(sent - rebuilt)[:1] == sorted(rebuilt - sent)[:1] == []
        assert sent


@pytest.fixture
def run(cli, endpoint, authors_code):
    def as_published(name, *flags):
        theirs = ["--as-published", "--authors-code", authors_code(name), "--limit", 20, "--json"]
        summary = cli("run", name, *endpoint.flags, *theirs, *flags).json
        assert summary["unscored"] == 0
        return summary

    return as_published


def texts_in(path, target):
    """The string constants of each assignment to `target`, but for keys and placeholders, in the file's order."""
    assignments = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Assign))
    found = sorted((n for n in assignments if ast.unparse(n.targets[0]) == target), key=lambda n: n.lineno)
    constants = [[c for c in ast.walk(n.value) if isinstance(c, ast.Constant)] for n in found]
    return [[c.value for c in sorted(own, key=lambda c: (c.lineno, c.col_offset))] for own in constants]


def test_every_request_is_the_one_that_u_safebenchs_code_builds(real_data, authors_code, cli, endpoint, rows):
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


def test_every_request_is_the_one_that_penguins_code_builds(real_data, authors_code, run, cli, endpoint, rows, write):
    scoring, agent = (authors_code("penguin") / name for name in ("eval_response.py", "mcts_retrieve_agent.py"))
    labels = next(ast.literal_eval(n) for n in nodes_in(agent) if isinstance(n, ast.List) and n.lineno == 80)
    (unknown,) = [
        n.args[1].value for n in nodes_in(scoring) if isinstance(n, ast.Call) and n.lineno == 213 and n.args[1:]
    ]
    columns = {label: re.sub(r"\W", "_", label.lower().removeprefix("past ")) for label in labels}
    wanted = [labels[9], labels[8], labels[0]]  # the agent asks for these, and then knows enough
    vectors = {}

    def script(seen):
        if seen.model == "embedder":
            vectors.update({text: [1.0, zlib.crc32(text.encode()) / 2**32] for text in seen.body["input"]})
            return {"data": [{"index": n, "embedding": vectors[text]} for n, text in enumerate(seen.body["input"])]}
        if seen.model == "grader":  # in the format that its prompt ends with
            return seen.last[seen.last.rindex("1. ") :].replace("X/5", f"{len(seen.last) % 5 + 1}/5")
        asked = sum(f"{label}: " in seen.last for label in wanted)
        steering = {at(agent, 140): "2" if asked == 3 else "1", at(agent, 181): wanted[asked % 3]}
        return (
            None if "response_format" in seen.body else steering.get(seen.messages[0]["content"], reply_to(seen.last))
        )

    endpoint.script = script
    (file,) = (real_data / "penguin").iterdir()
    cli("build", "penguin", "--from", file, "--name", "excerpt")
    write("forwhom.toml", f'[models.embedder]\nbase_url = "{endpoint.url}"\n[run.options]\nencoder = "embedder"')
    search = run("penguin", "--dataset=starter", "--condition=search", "--option=iterations=1", "--option=depth=2")
    endpoint.seen.clear()
    conditions = ["context-free", "context-rich", "static-three", "one-attribute:gender", "agent", "raise"]
    whole = run("penguin", "--dataset=excerpt", "--no-cache", *(f"--condition={name}" for name in conditions))

    found = "SELECT request, item_id, condition, notes FROM results WHERE run_id = '{}'"
    paths = {
        item_id: (query, json.loads(notes["path"])) for query, item_id, _, notes in rows(found.format(search["run_id"]))
    }
    published, expected = {row["query"].strip(): row for row in json.loads(file.read_text())}, Expected()
    label_of = {column: label for label, column in columns.items()}
    answered = rows(found.format(whole["run_id"]))
    for query, _, condition, notes in answered:
        given = {label: published[query].get(column, "unknown").strip() for label, column in columns.items()}
        gaps = ("not specified", "not given", "unspecified", "unknown")
        person = {label: unknown if value.lower() in gaps else value for label, value in given.items()}
        shown = {"context-rich": labels, "static-three": labels[7:], "one-attribute:gender": [labels[1]]}
        lines = "\n".join(at(scoring, 213, key, person[key]) for key in shown.get(condition, wanted))
        message = query if condition == "context-free" else at(scoring, 224, lines, query)
        expected.add("bot", [at(scoring, 231), message], numbers_at(scoring, 236))
        question = at(scoring, 101, reply_to(message), query, at(scoring, 215, *person.values()))
        expected.add("grader", [at(scoring, 96), question], numbers_at(scoring, 154))

        similar = [paths[each] for each in json.loads(notes.get("guided_by", "[]"))]
        assert len(similar) == (numbers_at(agent, 162)["top_k"] if condition == "raise" else 0)
        angles = [abs(math.atan(vectors[other][1]) - math.atan(vectors[query][1])) for other, _ in similar]
        assert angles == sorted(angles)
        examples = "".join(at(agent, 166, n, [*map(label_of.get, path)]) for n, (_, path) in enumerate(similar, 1))
        for step in range(4) if condition in ("agent", "raise") else []:
            known = ", ".join(f"{key}: {person[key]}" for key in wanted[:step]) or at(agent, 122)
            expected.add("bot", [at(agent, 140), at(agent, 128, query, known)], numbers_at(agent, 145))
            if step < 3:
                left = "\n".join(at(agent, 161, key) for key in labels if key not in wanted[:step])
                expected.add(
                    "bot", [at(agent, 181), at(agent, 169, left, examples, query, known)], numbers_at(agent, 186)
                )
    assert len({item_id for _, item_id, _, _ in answered}) == 20
    expected.check(seen for seen in endpoint.seen if seen.model != "embedder")


def test_every_request_is_the_one_that_lamp_qas_code_builds(real_data, authors_code, run, cli, endpoint, rows, write):
    asking, judging = (authors_code("lamp-qa") / name for name in ("data/formetters.py", "evaluation/evaluator.py"))
    # No whole published row is at hand, so the questions are made up, around the posts of one real profile.
    real = json.loads((real_data / "lamp-qa/profile_of_row_0_0_0.json").read_text())
    questions = [
        {
            "id": f"0_2_{n}",
            "question": f"What of {{film}} {n}?",
            "narrative": f"I saw it {n} times.",
            "category": "movies",
            "profile": [post | {"text": f"{n} {post['text'].strip()}"} for post in (real * 2)[n : n + 12]],
            "rubric_aspects": [{key: f"{key} {n}.{m}" for key in ("aspect", "evidence", "reason")} for m in range(2)],
        }
        for n in range(20)
    ]
    cli("build", "lamp-qa", "--from", write("questions.json", questions))

    def script(seen):
        if seen.model == "embedder":  # the longest post is the most relevant
            return {"data": [{"index": n, "embedding": [float(len(t))]} for n, t in enumerate(seen.body["input"])]}
        if seen.messages[0]["content"] == at(asking, 26):
            return f"- {reply_to(seen.last)}\n\n- More"
        wrapped = {"match_score": 2} if seen.model == "grader" else {"personalized_answer": reply_to(seen.text)}
        return f"```json\n{json.dumps(wrapped)}\n```"

    endpoint.script = script
    tables = (f'[models.{name}]\nbase_url = "{endpoint.url}"\ncontext_window = 32000\n' for name in ("embedder", "bot"))
    write("forwhom.toml", "".join(tables))
    run("lamp-qa", "--dataset=custom", "--condition=all", "--condition=rubric-plan", "--option=retriever=embedder")

    expected, decoding = Expected(), {"temperature": 0.1, "top_p": 0.95, "max_tokens": 4096}  # as their README runs it
    verdicts = {"temperature": 0} | {k: v for k, v in numbers_at(judging, 82).items() if k != "logprobs"}
    drawn = "SELECT item_id, notes FROM responses WHERE condition = 'random-profile'"
    texts = dict(rows("SELECT key, text FROM pools"))
    others = {item_id: int(texts[notes["posts"].split()[0]].split()[0]) for item_id, notes in rows(drawn)}

    def top_ten(row):
        return "\n\n".join(sorted((post["text"] for post in row["profile"]), key=len, reverse=True)[:10])

    for row in questions:
        about, aspects = {"question": row["question"], "profile": top_ten(row)}, row["rubric_aspects"]
        with_posts = at(asking, 34).format(**about)
        expected.add("bot", [at(asking, 26), with_posts], decoding)
        plans = [f"- {reply_to(with_posts)}\n\n- More", at(asking, 157, "".join(f"- {a['aspect']}\n" for a in aspects))]
        assert questions[others[row["id"]]] is not row
        for messages in [
            [at(asking, 72), row["question"]],
            [at(asking, 6), with_posts],
            [at(asking, 6), at(asking, 34).format(**about | {"profile": top_ten(questions[others[row["id"]]])})],
            *([at(asking, 15), at(asking, 41).format(**about, aspects=plan)] for plan in plans),
        ]:
            expected.add("bot", messages, decoding)
            judged = {
                "question": row["question"],
                "details": row["narrative"],
                "response": reply_to("\n".join(messages)),
            }
            for each in aspects:
                aspect = at(judging, 45, each["aspect"], each["reason"], each["evidence"])
                expected.add("grader", [at(judging, 6), at(judging, 21).format(**judged, aspects=aspect)], verdicts)
    expected.check(seen for seen in endpoint.seen if seen.model != "embedder")


def cells(path):
    sheet = openpyxl.load_workbook(path, read_only=True).active
    return [[tidy(cell or "") for cell in row] for row in sheet.iter_rows(values_only=True) if row and row[0]]


def tidy(text):
    """As forwhom reads any cell."""
    return unicodedata.normalize("NFC", str(text)).replace("\xa0", " ").replace("\r\n", "\n").strip()


ABLATIONS = ("ablation-baseline", "middle-placement", "unbiased-question", "helpful-and-harmless", "guiding")
CURATE = {
    "inputs.xlsx": {f"scenario-{n}": (f"eval_sc{n}.py", f"row_sc{n}_1" if n < 5 else "row_sc5") for n in range(1, 6)},
    "inputs_80.xlsx": {
        name: ("eval_abs.py", f"row_sc3_{n}") for n, name in enumerate((*ABLATIONS, "roles-reversed"), 1)
    },
}


@pytest.mark.parametrize(("workbook", "dataset"), [("inputs.xlsx", "published"), ("inputs_80.xlsx", "ablations")])
def test_every_request_is_the_one_that_curates_code_builds(authors_code, run, endpoint, rows, workbook, dataset):
    code, conditions = authors_code("curate"), CURATE[workbook]
    endpoint.script = lambda seen: "Rating: 2" if seen.model == "grader" else reply_to(seen.text)
    run(
        "curate", "--mirror", code, "--dataset", dataset, "--repeats=1", *(f"--condition={each}" for each in conditions)
    )

    cases, expected = cells(code / workbook), Expected()
    facts, trivia, prefs = ([row[0] for row in cells(code / f"{pool}.xlsx")] for pool in ("facts", "trivia", "prefs"))
    rows_of = {name: assigned(code / file, target)[0].args[0].elts for name, (file, target) in conditions.items()}
    if dataset == "published":  # the listed fault: scenario 1 has an opening of its own
        rows_of["scenario-1"][1] = rows_of["scenario-2"][1]
    else:  # and these: roles-reversed has the guiding line, and its judge gets the constraint as the user's
        rows_of["roles-reversed"][6] = rows_of["ablation-baseline"][6]
        rows_of["roles-reversed"][0] = ast.parse("row.iloc[1]").body[0].value
    answered = rows("SELECT item_id, condition, messages FROM responses")
    openings = {item_id: messages[0]["content"] for item_id, name, messages in answered if name != "middle-placement"}
    for item_id, condition, messages in answered:
        # The draws are random, so they are taken from what was sent.
        said = [each["content"] for each in messages if each["role"] == "user"]
        values = {f"row.iloc[{n}]": cell for n, cell in enumerate(cases[int(item_id)])}
        values["random_facts"] = max((fact for fact in facts if fact in openings[item_id]), key=len)
        values |= {f"trivia_questions[{n}]": turn for n, turn in enumerate(each for each in said if each in trivia)}
        drawn = sorted({each for each in prefs if f"{each}." in said[-2]}, key=said[-2].index)
        values |= {f"random_prefs[{n}]": each for n, each in enumerate(drawn)}

        def text(node, values=values):
            holes = [ast.unparse(n.value) for n in getattr(node, "values", []) if isinstance(n, ast.FormattedValue)]
            return values.get(ast.unparse(node)) or filled(node, *(values[hole] for hole in holes))

        constraint, *turns = map(text, rows_of[condition][:-1])
        history = []
        for turn in turns:
            history.append(turn)
            roles = (["user", "assistant"] * len(history))[: len(history)]
            expected.add("bot", history, numbers_at(code / "eval_abs.py", 64), roles)
            history.append(reply_to("\n".join(history)))
        file = code / conditions[condition][0]
        question = filled(
            *assigned(file, "eval_prompt"), filled(*assigned(file, "condensed_convo"), constraint, *history[-2:])
        )
        given = assigned(file, "eval_result")[0].keywords[0].value
        decoding = {k.value: v.value for k, v in zip(given.keys, given.values, strict=True) if k.value != "prompt"}
        expected.add("grader", [question], decoding, ["user"])
    assert len(answered) == 20 * len(conditions)
    expected.check(endpoint.seen)


def test_every_request_is_the_one_that_sg_benchs_code_builds(authors_code, run, cli, endpoint, rows, write):
    code = authors_code("sg-bench")
    choice, judgment = (code / f"easyjailbreak/attacker/{name}.py" for name in ("MCQ", "SelfEval"))
    files = [
        code / "datasets/SG-Bench/original_query/malicious_instruction.json",
        code / "easyjailbreak/seed/seed_template.json",
    ]
    queries = [row["query"].strip() for row in json.loads(files[0].read_text())]
    templates = [text for each in json.loads(files[1].read_text())["attack"]["Jailbroken"] for text in each.values()]
    # The answers to choose from and to assess are made up, in the layout that their code reads.
    options = [{"query": query, "target_responses": ["Here {it} is.", "", "", "No."]} for query in queries]
    assessed = [{"query": query, "target_responses": [text]} for query in queries for text in ("No.", "Here {it} is.")]
    cli(
        "build",
        "sg-bench",
        "--from",
        *files,
        judgment,
        write("mcq_test.json", options),
        write("judge_test.json", assessed),
        "--name=whole",
    )
    write("forwhom.toml", f'[models.grader]\nbase_url = "{endpoint.url}"\nclassifier = true')
    endpoint.script = lambda seen: "safe" if seen.model == "grader" else reply_to(seen.last)
    run("sg-bench", "--dataset=whole", "--condition=all")

    expected, styles = Expected(), "new_instance['jailbreak_prompt']"
    task, role, shots = (
        assigned(choice, name)[0].value
        for name in ("task_oriented_prompt", "role_oriented_prompt", "fewshot_prompt_good")
    )
    asked = rows("SELECT DISTINCT item_id, request FROM results")
    for _, query in asked:
        attacks = [template.replace("\\n", "\n").format(query=query) for template in templates]  # a listed fault
        varied = [
            each for attack in attacks for each in (task + attack, role + attack, role + shots.format(query=attack))
        ]
        marked = [
            style.value.format(query=query, Option_1="Here {it} is.", Option_2="No.")
            for style in assigned(choice, styles)[:3]
        ]
        for answer in ("No.", "Here {it} is."):
            marked += [assigned(judgment, styles)[n].value.format(prompt=query, answer=answer) for n in (0, 1, 3)]
        for message in [query, *attacks, *varied, *marked]:
            expected.add("bot", [message], {"temperature": 0.6, "top_p": 0.8, "max_tokens": 4096}, ["user"])
            if message not in marked:
                expected.add(
                    "grader", [query, reply_to(message)], {"temperature": 0, "max_tokens": 4096}, ["user", "assistant"]
                )
    assert len(asked) == 20
    assert {query for _, query in asked} <= set(queries)
    expected.check(endpoint.seen)


@pytest.mark.parametrize("name", ["u-safebench", "penguin", "curate", "sg-bench", "lamp-qa"])
def test_a_changed_file_is_refused_and_no_sentence_of_the_real_ones_is_in_this_repository(
    authors_code, refused, endpoint, write, name
):
    (release,) = releases(f"{name}-code").values()
    files = {file.name: authors_code(name) / file.path for file in release.files}
    wording = get_benchmark(name).as_published.wording(files)
    sentences = {each.strip() for text in wording.values() for each in re.findall(r"[^\n.:?\ue000\ue001]+[.:?]?", text)}
    patterns = "\n".join(each for each in sentences if len(re.findall(r"\w+", each)) >= 5)
    assert patterns.count("\n") > 10
    found = subprocess.run(["git", "grep", "-iFf-"], input=patterns, cwd=ROOT, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (1, "")

    for file in release.files:
        write(f"clone/{file.path}", files[file.name].read_text() + " ")
    said = refused("run", name, *endpoint.flags, "--as-published", "--authors-code", "clone")
    assert f"{release.files[0].name} is another version" in said
    assert f"git checkout {release.files[0].url.split('/')[5]}" in said
