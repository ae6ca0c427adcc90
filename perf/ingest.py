"""Speed and memory of `forwhom ingest` on generated dumps. Usage: python perf/ingest.py [speed|memory] [GIGABYTES]"""

import io
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from forwhom.dataset import raw_files
from forwhom.dataset.raw_selection import selection_for
from forwhom.sources.streams import zstd

BLOCK_ROWS = 5000
draw = random.Random(0)
WORDS = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 9))) for _ in range(5000)]


def prose(words: int) -> str:
    return " ".join(draw.choices(WORDS, k=words))


def reddit_line(number: int) -> str:
    """About 3 kB with some 100 fields in sorted order, as a real submission has. One in 100 is wanted."""
    fields = {
        f"{WORDS[n]}_{WORDS[n + 100]}_field": [None, False, 0, "", [], True, draw.randint(0, 99)][n % 7]
        for n in range(95)
    }
    fields |= {
        "media_embed": {},
        "secure_media_embed": {},
        "id": f"BLOCK{number:04}",
        "author": prose(1),
        "created_utc": 1672531200 + number,
        "title": prose(10),
        "selftext": prose(draw.randint(10, 190)),
        "subreddit": "jobs" if number % 100 == 0 else prose(1),
        "subreddit_id": "t5_abcde",
        "subreddit_type": "public",
    }
    return json.dumps(fields, sort_keys=True, separators=(",", ":")) + "\n"


def stackexchange_line(number: int) -> str:
    kind = f'PostTypeId="2" ParentId="BLOCK{number - 1:04}"' if number % 2 else f'PostTypeId="1" Title="{prose(8)}"'
    body = f"&lt;p&gt;{prose(150)}&lt;/p&gt;"
    about = f'CreationDate="2020-01-01T00:00:00.000" Score="1" OwnerUserId="{number}"'
    return f'  <row Id="BLOCK{number:04}" {kind} {about} Body="{body}" />\n'


def generate(kind: str, folder: str, gigabytes: float) -> Path:
    line = reddit_line if kind == "reddit" else stackexchange_line
    block = "".join(map(line, range(BLOCK_ROWS))).encode()
    blocks = (block.replace(b"BLOCK", b"%d" % (n + 1)) for n in range(int(gigabytes * 1e9 / len(block))))
    if kind == "reddit":
        # The window is smaller than a block, so repeating the block does not flatter the decompression.
        with zstd.ZstdFile(path := Path(folder, "RS.zst"), "w", level=1) as packed:
            packed.writelines(blocks)
    else:
        with (path := Path(folder, "Posts.xml")).open("wb") as file:
            file.write(b"<posts>\n")
            file.writelines(blocks)
            file.write(b"</posts>")
    return path


def speed(gigabytes: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = generate("reddit", folder, gigabytes)
        selection = selection_for("reddit", None, None, None, None, None, None, None)
        started = time.process_time()
        with io.TextIOWrapper(zstd.ZstdFile(path), encoding="utf-8") as text:
            wanted = sum(json.loads(line)["subreddit"].lower() in selection.subreddits for line in text)
        loop = time.process_time() - started
        raw_files.OWN_PROCESS_BYTES = sys.maxsize
        (small := Path(folder, "small.json")).write_text(reddit_line(0))
        raw_files.staged(raw_files.Source("reddit", small, selection, Path(folder, "staging")))  # start-up, set aside
        started = time.process_time()
        kept = raw_files.staged(raw_files.Source("reddit", path, selection, Path(folder, "staging")))["kept"]
        ours = time.process_time() - started
    assert kept == wanted
    print(f"{gigabytes:g} GB, {kept:,} wanted: json.loads {loop:.1f} CPU s, forwhom {ours:.1f}, {loop / ours:.1f}x")


def memory(kind: str, gigabytes: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = generate(kind, folder, gigabytes)
        flags = ["--lake", Path(folder, "lake"), *(["--site", "diy"] if kind == "stackexchange" else [])]
        started, peak = time.perf_counter(), 0
        command = psutil.Popen(
            [sys.executable, "-m", "forwhom", "ingest", kind, path, *flags], stdout=subprocess.DEVNULL
        )
        while command.poll() is None:
            try:
                family = [command, *(c for c in command.children() if "private_server" not in " ".join(c.cmdline()))]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            except psutil.Error:
                pass
            time.sleep(0.05)
    assert command.returncode == 0
    print(
        f"{kind}, {gigabytes:g} GB: {time.perf_counter() - started:.0f} s, peak {peak >> 20} MB, Prefect's server aside"
    )


def main() -> None:
    gigabytes = float(sys.argv[2]) if len(sys.argv) > 2 else 2
    if sys.argv[1:2] != ["memory"]:
        speed(gigabytes)
        return
    for kind, size in (("reddit", gigabytes), ("stackexchange", gigabytes / 10)):
        memory(kind, size)
        memory(kind, 10 * size)


if __name__ == "__main__":
    main()
