"""Commands that set a project up, build datasets and list what the lake holds."""

from pathlib import Path
from typing import Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import option
from forwhom.cli.terminal import print_json, print_table, say
from forwhom.core.errors import UsageError
from forwhom.core.text import dollars, excerpt


def build(
    benchmark: o.Benchmark,
    more: Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)] = None,
    files: Annotated[
        list[Path] | None, option("--from", "PATH...", "Files or folders, in place of a download.")
    ] = None,
    name: Annotated[str | None, option("--name", "NAME", "The release to fetch, or a name for your files.")] = None,
    encoding: o.Encoding = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Make a validated dataset from the published files, or from your own."""
    paths = [*(files or []), *(more or [])]
    made = forwhom.build(benchmark, paths, name=name, encoding=encoding, mirror=mirror, lake=lake, config=config)
    if as_json:
        print_json(made)
    else:
        say("{benchmark} dataset {dataset}, version {version}: {items:,} items ({origin})".format(**made))
        for name, counts in made["slices"].items():
            say(excerpt(f"By {name}: " + ", ".join(f"{value} {count:,}" for value, count in counts.items()), 400))
        say(f"To use it: forwhom run {benchmark} --dataset {made['dataset']} --model NAME --judge NAME")


def runs(lake: o.Lake = None, config: o.Config = None, as_json: o.Json = False) -> None:
    """List the runs, newest first."""
    from forwhom.config.locations import open_lake
    from forwhom.lake.runs import JUDGE_CHECK, describe_runs
    from forwhom.lake.tables import RUNS

    store = open_lake(lake, config)
    found = describe_runs(store)[::-1]
    if as_json:
        print_json(
            {"runs": [{name: run.get(name) for name in RUNS if name not in ("plan", "prompt_hashes")} for run in found]}
        )
    elif not found:
        say(f"No runs in {store.path} yet. `forwhom run` makes one.")
    else:
        rows = (
            [
                run["run_id"],
                run["status"] + (" (smoke test)" if run["smoke_test"] else ""),
                ", ".join(run["benchmarks"]),
                "(a judge check)" if run["kind"] == JUDGE_CHECK else ", ".join(run["models"]),
                run["judge"] or "",
                *("" if run.get(name) is None else f"{run[name]:,}" for name in ("scored", "unscored")),
                dollars(run.get("cost")),
            ]
            for run in found
        )
        headers = ["run", "status", "benchmarks", "models", "judge", "scored", "unscored", "cost"]
        print_table(headers, rows, headers[-3:], keep_whole=["run"], spare=["judge", "benchmarks", "unscored"])


def datasets(lake: o.Lake = None, config: o.Config = None, as_json: o.Json = False) -> None:
    """List the datasets that have been built."""
    from forwhom.config.locations import open_lake
    from forwhom.lake.datasets import describe_datasets

    store = open_lake(lake, config)
    found = describe_datasets(store)
    if as_json:
        print_json({"datasets": found})
    elif not found:
        say(f"No datasets in {store.path} yet. `forwhom build BENCH` makes one, as does `forwhom run`.")
    else:
        rows = (
            [
                *(each[name] for name in ("benchmark", "dataset", "version")),
                "yes" if each["current"] else "no",
                f"{each['items']:,}",
                each["origin"] + (" (smoke test)" if each["dataset"] == "starter" else ""),
                each["created_at"][:10],
            ]
            for each in found
        )
        print_table(
            ["benchmark", "dataset", "version", "current", "items", "origin", "built"],
            rows,
            ["items"],
            keep_whole=["version"],
            spare=["built"],
        )


def init(config: o.Config = None, as_json: o.Json = False) -> None:
    """Write a commented forwhom.toml."""
    from forwhom.config.locations import CONFIG_NAME

    target = config or Path(CONFIG_NAME)
    _write_new({target: (Path(__file__).parent / "template.toml").read_text(encoding="utf-8")})
    if as_json:
        print_json({"config": str(target)})
    else:
        say(f"Wrote {target}. Describe your models in it, then run `forwhom nightly`.")


def prompts(
    benchmark: o.Benchmark,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Copy them to DIR/BENCH, to edit.")] = None,
) -> None:
    """Print a benchmark's prompts, or copy them for --prompts."""
    from forwhom.benchmarks.registry import get_benchmark
    from forwhom.config.prompts import prompts_of

    texts = prompts_of(get_benchmark(benchmark)).texts
    if folder is None:
        say("\n\n".join(f"== {name}.txt\n{text}" for name, text in texts.items()))
    else:
        _write_new({folder / benchmark / f"{name}.txt": text + "\n" for name, text in texts.items()})
        say(f"Copied {len(texts)} prompts to {folder / benchmark}. Keep those you change, and add --prompts {folder}.")


def _write_new(files: dict[Path, str]) -> None:
    for path in files:
        if path.exists():
            raise UsageError(f"{path} already exists, and was left as it is. Move it away to get a new one.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
