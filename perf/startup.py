"""Times the commands that should feel instant. Usage: python perf/startup.py [LAKE]"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 10


def median_seconds(arguments: list[str]) -> float:
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        subprocess.run([Path(sys.executable).parent / "forwhom", *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    lake = ["--lake", sys.argv[1] if len(sys.argv) > 1 else "data/lake"]
    print(f"{median_seconds(['--help']):.2f} s  forwhom --help")
    for command in (["runs"], ["sql", "SELECT count(*) FROM runs"], ["sql", "SELECT avg(score) FROM results"]):
        print(f"{median_seconds([*command, *lake]):.2f} s  forwhom {' '.join(command)}")


if __name__ == "__main__":
    main()
