"""Which groups each item of a dataset is in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import polars as pl

from forwhom.benchmarks.ages import AGE
from forwhom.benchmarks.conditions import conditions_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import Grouping
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import digest
from forwhom.dataset.columns import group_columns
from forwhom.lake.datasets import OWN, Dataset
from forwhom.lake.groups import AND, LABEL, OWN_TEXT, PUBLISHED_TEXT
from forwhom.lake.sharing import Pseudonyms
from forwhom.sources.records import plain_name
from forwhom.stats.groups import FEWEST_FOR_FLOOR

KEY = ["within", "metric", "group"]


@dataclass(frozen=True)
class Groupings:
    """One benchmark's ways of grouping items. A pair of two is a grouping too."""

    benchmark: str
    table: pl.DataFrame  # item_id, and `by:NAME` with each item's group
    name_kinds: dict[str, str]  # by grouping
    own_columns: Sequence[str] = ()  # those that group users in pairs too
    pseudonyms: Pseudonyms = field(default_factory=Pseudonyms)

    @classmethod
    def of(cls, dataset: Dataset) -> "Groupings":
        rules, manifest = get_benchmark(dataset.benchmark).score_rules, dataset.manifest()
        free_text = PUBLISHED_TEXT if manifest["origin"] == "published" else OWN_TEXT
        items = pl.DataFrame(dataset.items.arrow(["item_id", "slices", *(each.field for each in rules.groupings)]))
        gated = [name for name in manifest["slices"] if rules.gating.slices is None or name in rules.gating.slices]
        values = {name: items["slices"].map.get(name) for name in gated}
        kinds = dict.fromkeys(gated, LABEL)
        for grouping in (each for each in rules.groupings if each.field in items.columns):
            for name, column in _columns(items[grouping.field]):
                if grouping.unless in values:
                    column = column.set(values[grouping.unless].is_not_null(), None)
                values[name] = _labelled(column, grouping)
                kinds[name] = free_text if grouping.is_free_text else LABEL
        if own := group_columns(manifest.get("columns", {})):
            stored = pl.DataFrame(dataset.metadata.arrow(["item_id", "groups"]))
            groups = items.select("item_id").join(stored, "item_id", how="left", maintain_order="left")["groups"]
            for name in own:
                column = groups.map.get(name)
                # A column of ages in years is banded. One that holds the team's own bands is left as it is.
                is_age = name == AGE.field and column.str.contains(r"^\d+$").any()
                values[name] = _labelled(column, AGE).fill_null(column) if is_age else column
                kinds[name] = kinds.get(name, free_text) if OWN in manifest["columns"][name] else LABEL
        table = items.select("item_id", **{f"by:{name}": _spelled_alike(each) for name, each in values.items()})
        paired = [name for name in rules.paired if len(manifest["slices"].get(name, ())) > 1 and name not in own]
        return cls(dataset.benchmark, table, kinds, [*paired, *own], Pseudonyms.of(dataset.lake))

    @property
    def _of_parts(self) -> dict[str, str]:
        """By condition: the grouping whose groups are its parts."""
        conditions = conditions_of(get_benchmark(self.benchmark))
        return {name: each.part_grouping for name, each in conditions.items() if each.part_grouping}

    def is_of_parts(self, name: str) -> bool:
        return name not in self.name_kinds and name in self._of_parts.values()

    def names(self, chosen: Sequence[str] | None = None) -> list[str]:
        """All, or those of `chosen` that it has; and each pair of the user's own columns among them."""
        names = [*self.name_kinds, *self._of_parts.values()]
        if chosen is not None:
            names = [name for name in map(grouping_name, chosen) if name in names or self._is_pair(name)]
        pairs = map(AND.join, combinations([name for name in self.own_columns if name in names], 2))
        return list({frozenset(name.split(AND)): name for name in [*names, *pairs]}.values())

    def _is_pair(self, name: str) -> bool:
        return all(half in self.name_kinds for half in name.split(AND))

    def grouped(self, answers: pl.DataFrame, name: str) -> pl.DataFrame:
        """`answers` with their `group`, or null, and with the condition `within` which groups are compared."""
        if self.is_of_parts(name):
            halves = pl.col("condition").str.splitn(":", 2).struct.rename_fields(["within", "group"]).struct.unnest()
            families = [condition for condition, grouping in self._of_parts.items() if grouping == name]
            return answers.with_columns(halves).filter(pl.col("within").is_in(families))
        group = pl.concat_str([f"by:{half}" for half in name.split(AND)], separator=AND)
        members = self.table.select("item_id", group=group)
        return answers.join(members, "item_id", how="left", maintain_order="left").with_columns(within="condition")

    def sizes(self, name: str) -> pl.Series:
        """The items in each group of a grouping that is not of parts."""
        return self.grouped(self.table.with_columns(condition=pl.lit("")), name)["group"].drop_nulls().unique_counts()

    def kind_of(self, name: str) -> str:
        """What its groups' names are, which decides where they may be shown."""
        kinds = {self.name_kinds.get(half, LABEL) for half in name.split(AND)}
        return next(kind for kind in (OWN_TEXT, PUBLISHED_TEXT, LABEL) if kind in kinds)

    def filled(self) -> list[str]:
        """The single groupings that any item has a group of."""
        return [name for name in self.name_kinds if self.table[f"by:{name}"].count()]

    def described(self, tallies: pl.DataFrame, name: str) -> pl.DataFrame:
        """Rows that have `within` and `group`, with the other columns that name a group."""
        ids = {group: self.id_of(name, group) for group in tallies["group"].unique()}
        return tallies.with_columns(
            benchmark=pl.lit(self.benchmark),
            condition="within",
            grouping=pl.lit(name),
            group_id=pl.col("group").replace(ids),
            name_kind=pl.lit(self.kind_of(name)),
        )

    def id_of(self, name: str, group: str) -> str:
        """Where it may stand in for the group's name, only the lake can resolve it."""
        plain = digest(self.benchmark, name, " ".join(group.lower().split()), length=10)
        return plain if self.kind_of(name) == LABEL else self.pseudonyms.of_group(plain)


def grouping_name(typed: str) -> str:
    return AND.join(plain_name(half) for half in re.split(r"[+,&\u00d7]", typed))


def check_groupings(chosen: Sequence[str] | None, datasets: Sequence[Dataset], *, has_floors: bool) -> None:
    """Each must be a grouping of one of the datasets, and a floor needs a group to hold for."""
    each = [Groupings.of(dataset) for dataset in datasets if chosen or has_floors]
    for name in chosen or []:
        if not any(groupings.names([name]) for groupings in each):
            error = unknown("grouping in groups:", name, dict.fromkeys(n for one in each for n in one.names()))
            error.args = (f"{error} `forwhom build --group COLUMN` makes one of a column.",)
            raise error
    named = ((groupings, name) for groupings in each for name in groupings.names(chosen))
    if has_floors and not any(
        one.is_of_parts(name) or one.sizes(name).is_between(FEWEST_FOR_FLOOR, len(one.table) - 1).any()
        for one, name in named
    ):
        raise UsageError(
            f"group_floors would guard nobody, as none of the suite's groups has {FEWEST_FOR_FLOOR} items or more. "
            "Check its `groups`, or make groups with `forwhom build --group COLUMN`."
        )


def _columns(field: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    if field.dtype == pl.String:
        yield field.name, field
    else:
        yield from ((key, field.map.get(key)) for key in field.map.keys().explode().drop_nulls().unique().sort())


def _labelled(values: pl.Series, grouping: Grouping) -> pl.Series:
    if grouping.label is None:
        return values
    return values.replace({value: grouping.label(value) for value in values.drop_nulls().unique()})


def _spelled_alike(values: pl.Series) -> pl.Series:
    """`Male` and `male` are one group, under its commonest spelling."""
    counts = values.drop_nulls().rename("typed").value_counts().sort("count", "typed", descending=[True, False])
    plain = pl.col("typed").str.to_lowercase().str.replace_all(r"\s+", " ")
    return values.replace(counts["typed"], counts.select(pl.col("typed").first().over(plain)).to_series())
