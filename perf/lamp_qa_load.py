"""Peak memory of loading LaMP-QA files of two sizes. Usage: python perf/lamp_qa_load.py [GIGABYTES]"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

POSTS_PER_PROFILE = 130
QUESTIONS_PER_ASKER = 4


def generate(path: Path, size: float) -> None:
    """Rows of the published shape, in which an asker's questions repeat their profile."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=6)) for _ in range(20_000)]
    with path.open("w") as file:
        file.write("[")
        number = 0
        while file.tell() < size:
            posts = [
                {"category": "diy", "text": " ".join(draw.choices(words, k=110))} for _ in range(POSTS_PER_PROFILE)
            ]
            for _ in range(QUESTIONS_PER_ASKER):
                row = {"id": f"0_0_{number}", "question": f"Question {number}?", "category": "diy", "profile": posts}
                file.write("," * bool(number) + json.dumps(row | {"rubric_aspects": [{"aspect": "Brief"}]}))
                number += 1
        file.write("]")


def main() -> None:
    gigabytes = float(sys.argv[1]) if len(sys.argv) > 1 else 2
    for size in (gigabytes / 10, gigabytes):
        with tempfile.TemporaryDirectory() as folder:
            generate(path := Path(folder, "questions.json"), size * 1e9)
            started = time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "forwhom",
                "build",
                "lamp-qa",
                "--from",
                path,
                "--lake",
                Path(folder, "lake"),
            ]
            subprocess.run(command, check=True, capture_output=True)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{size:.1f} GB: {time.perf_counter() - started:.0f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
