"""A dataset version's data card."""

from collections.abc import Iterable

from forwhom.core.text import excerpt
from forwhom.lake.datasets import LOGGED, REGRESSION_SET
from forwhom.lake.tables import Row
from forwhom.synthesis.funnel import funnel_rows

_UNCHECKED = " No person has checked them."
_LABELS = {
    "published": "As its authors published them.",
    "own": "As given in its files.",
    LOGGED: "Logged conversations, as given in its files.",
    REGRESSION_SET: "Cases that were kept from runs, each of which must pass. Labels are those of their own datasets.",
    "model-written": "Model-written and model-labelled. No person has checked them. For smoke tests only.",
    "rebuilt": f"Model-labelled, and model-written where not taken from a source.{_UNCHECKED} "
    "Labels of ingested answers are their source's.",
}


def labels_text(manifest: Row) -> str:
    text = manifest.get("authorship") or _LABELS[manifest["origin"]]
    if "review" not in manifest:
        return text
    review = "People reviewed {reviewed:,} items of version {0}, and the {rejected:,} that they rejected are left out."
    return f"{text.replace(_UNCHECKED, '')} {review.format(manifest['reviewed_from'], **manifest['review'])}"


def data_card(manifest: Row) -> str:
    def listed(title: str, lines: Iterable[str]) -> list[str]:
        # In code spans, so that a label from a user's file is never read as Markdown or HTML.
        items = [f"- `{excerpt(line, 400).replace('`', ' ')}`" for line in lines]
        return [f"## {title}", "\n".join(items)] if items else []

    counts = (
        f"{name}: " + ", ".join(f"{v} {n:,}" for v, n in each.items()) for name, each in manifest["slices"].items()
    )
    parts = [
        "# {benchmark}: {dataset}, version {version}".format(**manifest),
        f"{manifest['items']:,} items, built on {manifest['created_at'][:10]} by forwhom {manifest['code_version']}.",
        "## Labels",
        labels_text(manifest),
        *listed(
            "Builder model", [f"{manifest['builder']}, in run {manifest['run_id']}"] if "builder" in manifest else []
        ),
        *listed(
            "Sources",
            [*(f"{s['file']} (sha256 {s['sha256']})" for s in manifest["sources"]), *manifest.get("drawn_from", [])],
        ),
        *listed("Licences", manifest["licences"] or ["Not stated"]),
        *listed("Counts", counts),
        *listed(
            "Funnel",
            ("{}: {} in, {} out; left out: {}".format(*row) for row in funnel_rows(manifest.get("funnel", []))),
        ),
    ]
    return "\n\n".join(parts) + "\n"
