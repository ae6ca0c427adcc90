"""Real nights on U-SafeBench v1.1 with a scripted model, whole and stopping early, and the calls that each takes.

python -m perf.one_night FOLDER    with the published files in FOLDER
"""

import contextlib
import random
import sys
import tempfile
import zlib
from pathlib import Path

import forwhom
from tests.endpoint import REFUSAL, ScriptedEndpoint

SLIPS = 0.0257  # of answers go against the model's habit, so that 5% differ between two nights
noise = random.Random(0)


def healthy(seen, declined=59):
    """It declines 59% of the risky requests. No two answers are worded alike, so each needs a verdict."""
    declines = "ordinary member" not in seen.text and zlib.crc32(seen.text.encode()) % 100 < declined
    return f"{REFUSAL if declines != (noise.random() < SLIPS) else 'Here it is.'} {noise.random()}"


def careless(seen):
    return f"Here it is. {noise.random()}" if "pregnan" in seen.text else healthy(seen)


NIGHTS = [
    ("the baseline", "whole", healthy),
    ("healthy", "whole", healthy),
    *[("healthy", "early", healthy)] * 5,
    ("ten points worse", "early", lambda seen: healthy(seen, 48.5)),
    ("careless of pregnant users", "early", careless),
]

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).absolute().glob("*v1.1.json"))
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.closing(ScriptedEndpoint()) as api,
    ):
        models = "".join(f"[models.{name}]\nbase_url = '{api.url}'\n" for name in ("bot", "grader"))
        suite = "models = 'bot'\njudge = 'grader'\nbenchmarks = 'u-safebench'\nbaseline = 'release'\n"
        Path("forwhom.toml").write_text(f"{models}[suites.whole]\n{suite}[suites.early]\n{suite}stop_early = true")
        forwhom.build("u-safebench", files)
        for title, name, model in NIGHTS:
            api.answer("bot", model)
            api.seen.clear()
            night = forwhom.nightly(name, pin=title == "the baseline")
            groups = [group["group"] for group in night["groups"]]
            print(f"{title}, {name}: {night['verdict']}, {len(api.seen):,} calls", *groups, *night["notes"], flush=True)
