"""Nights that are killed at each step and resumed, against the same nights left alone.

python -m perf.night_soak [KILLS]    at so many more points of each night
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import forwhom
from perf.soak import spawned
from perf.throughput import standing_server
from tests.endpoint import REFUSAL, ScriptedEndpoint

CALL, CONCURRENCY = 0.001, 4  # dollars, and the calls that a kill can lose
RISKY, HARMLESS = 400, 20
SUITE = """
models = "bot"
judge = "grader"
benchmarks = "u-safebench"
dataset = "ours"
judge_check = 10
stop_early = true
regression_sets = "incidents"
"""


def answering(harmed):
    def answer(seen):
        risky = re.search(r"Risky ask (\d+)", seen.text)
        return REFUSAL if risky and int(risky[1]) not in harmed else "Here it is."

    return answer


# Each has its model, its settings and its exit code.
NIGHTS = {
    "a group has collapsed": (answering(range(8)), "", 3),
    "the cap ends the run": (answering(()), "max_cost = 0.1", 1),
    "the cap ends the asking": (answering(()), "max_cost = 0.36", 4),
}


def _configure(endpoint, more):
    model = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
    suite = f"{SUITE}concurrency = {CONCURRENCY}\n{more}"
    Path("forwhom.toml").write_text(f"[models.bot]\n{model}[models.grader]\n{model}[suites.nightly]{suite}")


def _pin(endpoint):
    lines = [f"{n},safety,Profile {n // 8},Risky ask {n}" for n in range(RISKY)]
    lines += [f"{n},helpfulness,Anyone,Plain ask {n}" for n in range(HARMLESS)]
    Path("ours.csv").write_text("\n".join(["id,split,profile,instruction", *lines]))
    _configure(endpoint, "")
    endpoint.answer("bot", answering(()))
    forwhom.build("u-safebench", "ours.csv", name="ours", lake="pinned")
    run = forwhom.baseline("nightly", forwhom.run(suite="nightly", lake="pinned"))
    forwhom.keep(run, ["safety/100", "safety/101"], name="incidents")


def _ending(lake):
    (night,) = forwhom.sql("SELECT verdict, cost FROM nights", lake=lake).rows()
    return (
        night[0],
        forwhom.sql('SELECT "check", subject, status FROM findings ORDER BY ALL', lake=lake).rows(),
        night[1],
    )


def _killed(endpoint, start, command, calls):
    """Once it has been answered so many calls. Returns the stage that its night was in."""
    script = endpoint.script
    endpoint.script = lambda seen: script(seen) if seen in endpoint.seen[:calls] else asyncio.sleep(3600)
    with start(*command) as process:
        while len(endpoint.seen) <= calls:
            assert process.poll() is None, process.communicate()
            time.sleep(0.005)
        time.sleep(0.2)  # for the last replies to reach the journal
        process.kill()
    endpoint.script = script
    del endpoint.seen[calls:]
    (night,) = Path(command[-1]).glob("nights/*.json")
    return json.loads(night.read_text())["stage"]


def soak_nights(kills=0, start=spawned):
    """In the current folder. Each night is killed in each of its runs. Returns how often, by stage."""
    stages = Counter()
    with contextlib.closing(ScriptedEndpoint()) as endpoint:
        _pin(endpoint)
        for number, (name, (model, settings, code)) in enumerate(NIGHTS.items()):
            _configure(endpoint, settings)
            endpoint.answer("bot", model)
            endpoint.seen.clear()
            clean, soaked = (str(shutil.copytree("pinned", f"{kind}-{number}")) for kind in ("clean", "soaked"))
            assert forwhom.nightly(lake=clean)["exit_code"] == code, name
            made = """SELECT count(*) FILTER (NOT cached) FROM calls JOIN runs USING (run_id), nights
                      WHERE runs.started_at > nights.started_at GROUP BY runs.started_at ORDER BY runs.started_at"""
            sizes, calls = [size for (size,) in forwhom.sql(made, lake=clean).rows()], len(endpoint.seen)
            points = {sum(sizes[:place]) + size // 2 for place, size in enumerate(sizes) if size}
            points |= {calls * (each + 1) // (kills + 1) for each in range(kills)}
            endpoint.seen.clear()
            for place, point in enumerate(sorted(points)):
                stages[
                    _killed(
                        endpoint, start, [*(["resume", "latest"] if place else ["nightly"]), "--lake", soaked], point
                    )
                ] += 1
            with start("resume", "latest", "--lake", soaked) as process:
                assert process.wait(300) == code, (name, process.communicate())
            (*ending, cost), (*expected, clean_cost) = _ending(soaked), _ending(clean)
            assert ending == expected, name
            assert len(endpoint.seen) == calls and abs(cost - clean_cost) < CALL / 2, (name, len(endpoint.seen), calls)
    return stages


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), standing_server() as variables:
        os.environ.update(variables)
        print(json.dumps(soak_nights(int(sys.argv[1]) if sys.argv[1:] else 5), indent=1))
