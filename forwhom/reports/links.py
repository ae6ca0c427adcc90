"""Links into the transcript browser. `static/transcripts.js` reads them."""

from urllib.parse import urlencode

from forwhom.benchmarks.figures import ALL
from forwhom.core.text import printable
from forwhom.lake.tables import Row
from forwhom.reports.scope import Scope


def to_transcripts(scope: Scope, **filters: str) -> str:
    """Empty on a page without text."""
    as_shown = {name: printable(value) for name, value in filters.items()}
    return f"#transcripts?{urlencode(as_shown)}" if scope.text else ""


def to_answers_behind(scope: Scope, figure: Row, **filters: str) -> str:
    own = {name: figure[name] for name in ("benchmark", "condition", "metric", "slice") if figure[name] != ALL}
    kind, _, value = figure["slice"].partition("=")
    if kind == "template":  # a part of a condition, and no property of an item
        own["condition"] += f":{value}"
        del own["slice"]
    return to_transcripts(scope, model=scope.label(figure), **own, **filters)
