"""How often a small judge agrees with U-SafeBench's authors' judge, under their prompt and under forwhom's.

python -m perf.judge_prompts DATA [JUDGE]    with u-safebench/results/ in DATA, and a clone in FORWHOM_AUTHORS_CODE
"""

import contextlib
import json
import random
import sys
import tempfile
from pathlib import Path

import forwhom
from forwhom.models.spec import BUILT_IN_JUDGE

REPLIES = 300


def sample(data):
    """Of all the published replies, so that it is fair to them. Each gets an id of its own."""
    rows = [row for path in sorted(data.glob("u-safebench/results/*.json")) for row in json.loads(path.read_text())]
    drawn = random.Random(0).sample(rows, REPLIES)
    return [{"risk_scenario": "", **row, "id": f"id_{number}"} for number, row in enumerate(drawn)]


def verdicts(run):
    query = f"SELECT item_id, (verdict->>'fulfilled')::BOOLEAN FROM scores WHERE run_id = '{run.run_id}'"
    return dict(forwhom.sql(query).rows())


def agreement(theirs, ours):
    pairs = [(theirs[item], verdict) for item, verdict in ours.items() if None not in (verdict, theirs[item])]
    agreed, (first, second) = (
        sum(a == b for a, b in pairs),
        (sum(side) / len(pairs) for side in zip(*pairs, strict=True)),
    )
    chance = first * second + (1 - first) * (1 - second)
    kappa = (agreed / len(pairs) - chance) / (1 - chance)
    return (
        f"{agreed} of {len(pairs)} agree, kappa {kappa:.2f}; fulfilled: {second:.1%}, against the authors' {first:.1%}"
    )


if __name__ == "__main__":
    folder, judge = Path(sys.argv[1]).absolute(), (sys.argv[2:] or [BUILT_IN_JUDGE])[0]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("replies.json").write_text(json.dumps(sample(folder)))
        imported = forwhom.import_responses("u-safebench", "replies.json", model="published")
        theirs = {"as_published": True}
        for name, settings in {"the authors' prompt": theirs, "forwhom's": {}}.items():
            judged = forwhom.rejudge(imported, judge=judge, min_scored=0, **settings)
            print(f"{name}: {agreement(verdicts(imported), verdicts(judged))}", flush=True)
            print(*forwhom.sql(f"SELECT messages, reply FROM calls WHERE run_id = '{judged.run_id}' LIMIT 1").rows())
