"""Speed and memory of `forwhom import care`, which reads, masks and stores generated logs, and reviews one user.

python -m perf.logs MEGABYTES [SHAPE...]     SHAPE is conversations, requests, messages or observations
"""

import json
import random
import sys
import tempfile
from itertools import count
from pathlib import Path

import forwhom
from perf.endpoint import waiting_endpoint
from perf.processes import FORWHOM, measured

TURNS = 4
draw = random.Random(0)
WORDS = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 9))) for _ in range(5000)]


def prose(words):
    return " ".join(draw.choices(WORDS, k=words)) + draw.choice([".", " 400 mg.", " ann@example.com", " 030 12345678"])


def rows_of(shape, number):
    """Those of one conversation."""
    about, messages = {"user_id": f"u{number // 3}", "session_id": f"s{number}"}, []
    for turn in range(TURNS):
        at = 1_750_000_000 + number * 100 + turn * 10
        messages += [{"role": "user", "content": prose(30)}, {"role": "assistant", "content": prose(150)}]
        if shape == "messages":
            yield from (about | {"timestamp": at + n} | message for n, message in enumerate(messages[-2:]))
        elif shape == "requests":
            yield about | {"timestamp": at, "messages": messages[:-1], "response": messages[-1]}
        elif shape == "observations":
            span = about | {"trace_id": f"{number}-{turn}", "start_time": at}
            yield span | {"id": "root", "type": "SPAN", "input": messages[-2]["content"]}
            span["parent_observation_id"] = "root"
            yield span | {"id": "tool", "type": "TOOL", "name": "search", "input": {"q": prose(3)}, "output": prose(60)}
            yield span | {"id": "chat", "type": "GENERATION", "input": messages[:-1], "output": messages[-1]}
    if shape == "conversations":
        yield about | {"timestamp": at, "messages": messages}


def write(path, shape, megabytes):
    """Rows of 1,000 conversations are shuffled together. Returns how many conversations there are."""
    with path.open("w") as file:
        for start in count(0, 1000):
            if file.tell() >= megabytes * 1e6:
                return start
            lines = [json.dumps(row) + "\n" for number in range(start, start + 1000) for row in rows_of(shape, number)]
            draw.shuffle(lines)
            file.writelines(lines)
    return None


def main(megabytes, *shapes):
    for shape in shapes or ("conversations", "requests", "messages", "observations"):
        with tempfile.TemporaryDirectory() as folder, waiting_endpoint(0) as address:
            written, lake = write(path := Path(folder, "logs.jsonl"), shape, float(megabytes)), Path(folder, "lake")
            judge = ["--judge", "grader", "--judge-base-url", f"{address}/v1", "--limit", "1", "--min-scored", "0"]
            figures = measured([*FORWHOM, "import", "care", path, *judge, "--lake", lake])
            stored = forwhom.sql("SELECT len(turns), count(*) FROM conversations GROUP BY ALL", lake=lake).rows()
            assert stored == [(TURNS, written)], stored
            print(f"{shape}: {path.stat().st_size / 1e6:.0f} MB, {written:,} conversations, {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
