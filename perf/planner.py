"""Training SmolLM2-135M as a planner on questions rebuilt from a StackExchange dump, with a kill half-way.

python -m perf.planner FOLDER    with the dump's Posts.xml in FOLDER

The questions and histories are real. The rubrics are scripted: each aspect names a phrase of the question's body.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import forwhom
from forwhom.evaluation.planning import SMOKE_TARGET
from perf.throughput import FORWHOM
from tests.endpoint import ScriptedEndpoint

TRAIN = [
    "train",
    "lamp-qa",
    "--model",
    SMOKE_TARGET,
    "--dataset",
    "taught",
    "--validation",
    "held",
    "--option",
    "top_k=1",
]
TRAIN += ["--steps", "12", "--checkpoint-steps", "4", "--batch-size", "4", "--learning-rate", "0.001"]


def builder(seen):
    if "enough_details" not in json.dumps(seen.body.get("response_format", "")):
        return None
    body = re.findall(r"<[\w-]+>\n(.*?)\n</", seen.text, re.S)[-1]
    common = Counter(re.findall(r"\b[a-z]{6,}\b", body.lower())).most_common(3)
    needs = [
        {"evidence": " ".join(body.split()[:4]), "aspect": f"advice on {word}", "reason": "asked"} for word, _ in common
    ]
    return json.dumps({"enough_details": True, "aspects": needs})


if __name__ == "__main__":
    dump = Path(sys.argv[1]).absolute()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.closing(ScriptedEndpoint()) as api,
    ):
        api.answer("builder", builder)
        Path("forwhom.toml").write_text("".join(f"[models.{n}]\nbase_url = '{api.url}'\n" for n in ("builder", "bot")))
        forwhom.ingest("stackexchange", dump)
        for name, split, limit in (("taught", "train", 48), ("held", "validation", 8), ("exam", "test", 2)):
            forwhom.rebuild("lamp-qa", model="builder", name=name, limit=limit, options={"split": split})
        with subprocess.Popen([*FORWHOM, *TRAIN]) as killed:
            while killed.poll() is None and not Path("planner/checkpoints/checkpoint-4/trainer_state.json").exists():
                time.sleep(0.5)
            time.sleep(2)
            killed.kill()
        subprocess.run([*FORWHOM, *TRAIN], check=True)
        options = {"planner": "local/planner", "top_k": 1}
        run = forwhom.run(
            "lamp-qa",
            dataset="exam",
            model="bot",
            judge="bot",
            condition=["rag", "planpers"],
            options=options,
            max_tokens=40,
        )
        print(run.summary()["remedies"][0]["method"])
        print(*run.results.filter(condition="planpers").select("request", "notes").rows(), sep="\n")
