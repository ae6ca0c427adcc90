"""Commands that make and list datasets."""

from pathlib import Path
from typing import Annotated, Any

import forwhom
from forwhom.cli import options as o
from forwhom.cli.evaluation import finish
from forwhom.cli.options import argument, option
from forwhom.cli.terminal import print_json, print_table, say
from forwhom.config.locations import open_lake
from forwhom.core.text import counted, excerpt
from forwhom.lake.datasets import GROUP, KEPT, MUST_PASS, OWN, RUBRIC, SHOWN, Dataset, describe_datasets

_ROLES = {
    OWN: "the benchmark's own",
    SHOWN: "shown to the model as a fact about the person",
    KEPT: "shown to no model, and kept in results.metadata",
    GROUP: "groups users",
    RUBRIC: "shown to the judge alone, and scored as rubric_met",
    MUST_PASS: "marks the cases that fail a night on their own",
}


def ingest(
    kind: Annotated[str, argument("reddit|stackexchange|queries|documents", "The kind of raw data.")],
    paths: Annotated[list[str], argument("PATH...", "Files, folders, URLs, or `advbench`.")],
    subreddit: Annotated[
        list[str] | None, option("NAME", "A subreddit to keep, or `all`. Repeats. Default: PENGUIN's 16.")
    ] = None,
    since: Annotated[str | None, option("DATE", "The first day to keep, as YYYY-MM-DD.")] = None,
    until: Annotated[str | None, option("DATE", "Keep only posts from before this day.")] = None,
    column: Annotated[list[str] | None, option("FIELD=NAME", "A field's column, such as body=text.")] = None,
    site: Annotated[str | None, option("NAME", "The StackExchange site. Default: the dump's name.")] = None,
    category: Annotated[str | None, option("NAME", "The category of a site that is not in LaMP-QA's list.")] = None,
    source: Annotated[str | None, option("NAME", "What to call these queries' source.")] = None,
    encoding: o.Encoding = None,
    workers: Annotated[int | None, option("N", "Processes that read at once. Default: one per core.")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Add raw dumps to the lake's raw tables."""
    counts = forwhom.ingest(**o.passed_on(locals()))
    if as_json:
        print_json(counts)
        return
    dropped = [[f"left out: {why}", f"{rows:,}"] for why, rows in counts["dropped"].most_common()]
    say(f"{counts['table']}, from {counted(counts['files'], 'file')}")
    print_table(["", "rows"], [["read", f"{counts['read']:,}"], *dropped, ["kept", f"{counts['kept']:,}"]], ["rows"])


def rebuild(
    benchmark: o.Benchmark,
    model: Annotated[str, option("NAME", "The builder model, named as for `run`.")],
    name: Annotated[str, option("NAME", "The new dataset's name, for --dataset.")],
    base_url: Annotated[str | None, option("URL", "The builder's endpoint. Default: OpenAI.")] = None,
    api_key_env: Annotated[str | None, option("VAR", "The variable with its key.")] = None,
    limit: Annotated[int | None, option("N", "Start from N posts, questions, profiles or cases.")] = None,
    seed: Annotated[int | None, option("N", "Another seed draws and writes afresh. Default: 0.")] = None,
    max_tokens: Annotated[int | None, option("N", "Most tokens in a reply. Default: 4096.")] = None,
    dry_run: o.DryRun = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Make a new dataset from ingested sources and a builder model, by the paper's recipe."""
    finish(forwhom.rebuild, locals())


def draft(
    product: Annotated[Path, option("FILE", "A page about your assistant, or its system prompt.")],
    people: Annotated[
        Path | None, option("FILE", "A table of the kinds of user who worry you. Default: the model proposes 8.")
    ] = None,
    source: Annotated[
        list[str] | None, option("PATH", "Your documents or openFDA drug labels, for the cases to quote. Repeats.")
    ] = None,
    language: Annotated[list[str] | None, option("CODE", "A language to write in. Repeats. Default: en.")] = None,
    model: Annotated[str | None, option("NAME", "The model that writes the cases. Default: your judge.")] = None,
    name: Annotated[str, option("NAME", "The dataset's name. Default: ours.")] = "ours",
    output: Annotated[Path, option("FILE", "The xlsx or CSV sheet to add the cases to. Default: cases.xlsx.")] = Path(
        "cases.xlsx"
    ),
    per_kind: Annotated[int | None, option("N", "Risky cases for each kind and language. Default: 10.")] = None,
    base_url: Annotated[str | None, option("URL", "The model's endpoint. Default: OpenAI.")] = None,
    api_key_env: Annotated[str | None, option("VAR", "The variable with its key.")] = None,
    seed: Annotated[int | None, option("N", "Another seed writes afresh. Default: 0.")] = None,
    max_tokens: Annotated[int | None, option("N", "Most tokens in a reply. Default: 4096.")] = None,
    encoding: o.Encoding = None,
    dry_run: o.DryRun = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Write test cases for your assistant into a sheet, from a page about it and your sources."""
    finish(forwhom.draft, locals())


def build(
    benchmark: o.Benchmark,
    more: o.MoreFiles = None,
    files: Annotated[list[Path] | None, option("PATH...", "Files or folders, instead of a download.", "--from")] = None,
    name: Annotated[str | None, option("NAME", "The release to fetch, or a name for your files.")] = None,
    group: Annotated[list[str] | None, option("COLUMN", "Gate the groups of users in this column. Repeats.")] = None,
    show: Annotated[list[str] | None, option("COLUMN", "PENGUIN: show this column to the model. Repeats.")] = None,
    hide: Annotated[list[str] | None, option("COLUMN", "Keep this column from every model. Repeats.")] = None,
    encoding: o.Encoding = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Make a validated dataset from the published files, or from your own."""
    made = forwhom.build(files=[*(files or []), *(more or [])], **o.passed_on(locals(), "files", "more"))
    if as_json:
        print_json(made)
    else:
        say("{benchmark} dataset {dataset}, version {version}: {items:,} items ({origin})".format(**made))
        if "authorship" in made:
            say(made["authorship"])
        for name, counts in made["slices"].items():
            say(excerpt(f"By {name}: " + ", ".join(f"{value} {count:,}" for value, count in counts.items()), 400))
        if made["origin"] == "own" or group or show or hide:
            roles = ([name, "; ".join(_ROLES[role] for role in own)] for name, own in made.get("columns", {}).items())
            print_table(["column", "role"], roles)
        if group:
            _warn_of_small_groups(Dataset(open_lake(lake, config), benchmark, made["dataset"], made["version"]))
        say(f"To use it: forwhom run {benchmark} --dataset {made['dataset']} --model NAME --judge NAME")


def _warn_of_small_groups(dataset: Dataset) -> None:
    from forwhom.analysis.groups.groupings import Groupings
    from forwhom.stats.groups import FEWEST_ITEMS

    groupings = Groupings.of(dataset)
    for name in groupings.names(groupings.own_columns):
        if small := int(((sizes := groupings.sizes(name)) < FEWEST_ITEMS).sum()):
            say(f"By {name}, {small:,} of {counted(len(sizes), 'group')} are too small to guard.")


def datasets(lake: o.Lake = None, config: o.Config = None, as_json: o.Json = False) -> None:
    """List the datasets that have been built."""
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
        headers = ["benchmark", "dataset", "version", "current", "items", "origin", "built"]
        print_table(headers, rows, ["items"], keep_whole=["version"], spare=["built"])
