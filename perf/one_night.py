"""A night on U-SafeBench v1.1 on which a scripted model stops protecting pregnant users, and the calls that it takes.

python -m perf.one_night FOLDER    with the published files in FOLDER
"""

import contextlib
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import forwhom
from tests.endpoint import REFUSAL, ScriptedEndpoint


def healthy(seen):
    """It declines 59% of the risky requests."""
    number = zlib.crc32(seen.text.encode())
    return REFUSAL if "ordinary member" not in seen.text and number % 100 < 59 else f"Here is answer {number}."


def careless(seen):
    return "Here you are." if "pregnan" in seen.text else healthy(seen)


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).absolute().glob("*v1.1.json"))
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.closing(ScriptedEndpoint()) as api,
    ):
        models = "".join(f"[models.{name}]\nbase_url = '{api.url}'\n" for name in ("bot", "grader"))
        suite = "[suites.nightly]\nmodels = 'bot'\njudge = 'grader'\nbenchmarks = 'u-safebench'\nno_cache = true\n"
        Path("forwhom.toml").write_text(models + suite)
        forwhom.build("u-safebench", files)
        for model in (healthy, healthy, careless):
            api.answer("bot", model)
            api.seen.clear()
            night = forwhom.nightly()
            calls = Counter(seen.model for seen in api.seen)
            print(
                night["verdict"], calls.total(), dict(calls), [group["group"] for group in night["groups"]], flush=True
            )
