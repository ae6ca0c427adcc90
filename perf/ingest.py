"""Speed and memory of `forwhom ingest`, on generated dumps.

python -m perf.ingest speed GIGABYTES                        reading Reddit, against a json.loads loop
python -m perf.ingest memory GIGABYTES                       whole commands, at two sizes
python -m perf.ingest labels GIGABYTES                       one bulk file of drug labels
python -m perf.ingest against GIGABYTES CHECKOUT [POSTS]     StackExchange, against the code in another checkout
"""

import io
import json
import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from forwhom.dataset import raw_files
from forwhom.dataset.raw_selection import selection_for
from forwhom.sources.streams import zstd
from perf.processes import measured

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
        os.environ["FORWHOM_TUNING"] = json.dumps({"own_process_bytes": sys.maxsize})
        (small := Path(folder, "small.json")).write_text(reddit_line(0))
        raw_files.staged(raw_files.Source("reddit", small, selection, Path(folder, "staging")))  # start-up, set aside
        started = time.process_time()
        kept = raw_files.staged(raw_files.Source("reddit", path, selection, Path(folder, "staging")))["kept"]
        ours = time.process_time() - started
    assert kept == wanted
    print(f"{gigabytes:g} GB, {kept:,} wanted: json.loads {loop:.1f} CPU s, forwhom {ours:.1f}, {loop / ours:.1f}x")


def whole_command(kind: str, path: Path, environment=None):
    flags = ["--lake", tempfile.mkdtemp(dir=path.parent), *(["--site", "diy"] if kind == "stackexchange" else [])]
    return measured([sys.executable, "-P", "-m", "forwhom", "ingest", kind, path, *flags], environment)


def memory(gigabytes: float) -> None:
    for kind, size in (("reddit", gigabytes), ("stackexchange", gigabytes / 10)):
        for each in (size, 10 * size):
            with tempfile.TemporaryDirectory() as folder:
                print(f"{kind}, {each:g} GB: {whole_command(kind, generate(kind, folder, each))}")


def labels(gigabytes: float) -> None:
    """Half of each label is warnings, which are kept. In real ones it is less."""
    texts = [{name: [prose(1500)] for name in ("warnings", "drug_interactions", "a", "b")} for _ in range(200)]
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "drug-label.json")).open("w") as file:
            file.write('{"meta": {}, "results": [\n')
            while (size := file.tell()) < gigabytes * 1e9:
                file.write(json.dumps({"set_id": str(size), **draw.choice(texts)}, indent=2) + ",\n")
            file.write('{"set_id": "last"}]}')
        print(f"{gigabytes:g} GB: {whole_command('documents', path)}")


def against(gigabytes: float, checkout: str, posts: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = repeated(Path(posts), folder, gigabytes) if posts else generate("stackexchange", folder, gigabytes)
        ours, theirs = (whole_command("stackexchange", path, env) for env in (None, {"PYTHONPATH": checkout}))
    print(f"{checkout}: {theirs}\nThis code: {ours}\n{theirs.seconds / ours.seconds:.2f} times as fast")


def repeated(posts: Path, folder: str, gigabytes: float) -> Path:
    """A real site's rows again and again, under new ids."""
    dump = posts.read_bytes()
    rows = dump[dump.index(b"<row") : dump.rindex(b"</posts>")]
    with (path := Path(folder, "Posts.xml")).open("wb") as file:
        file.write(b"<posts>\n")
        for copy in range(1, int(gigabytes * 1e9 / len(rows)) + 1):
            file.write(re.sub(rb'( (?:Parent)?Id=")', rb"\g<1>%d000" % copy, rows))
        file.write(b"</posts>")
    return path


if __name__ == "__main__":
    {"speed": speed, "memory": memory, "labels": labels, "against": against}[sys.argv[1]](
        float(sys.argv[2]), *sys.argv[3:]
    )
