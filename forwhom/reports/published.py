"""The papers' own figures, as context for a run's."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from forwhom.lake.datasets import Dataset
from forwhom.lake.tables import Row


@dataclass(frozen=True)
class Published:
    source: str
    figures: Row

    def of(self, condition: str, metric: str) -> dict[str, float]:
        """By model."""
        return dict(self.figures.get(condition, {}).get(metric, {}))


@cache
def _papers() -> Row:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


def published_for(dataset: Dataset) -> Published | None:
    """On the same release where the paper used it, and else on the paper's main one."""
    if not (paper := _papers().get(dataset.benchmark)):
        return None
    releases = paper["releases"]
    release = dataset.name if dataset.name in releases else next(iter(releases))
    source = f"arXiv {paper['arxiv']}, data: {release}, judge: {paper['judge']}"
    return Published(source, releases[release])
