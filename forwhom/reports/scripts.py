"""What goes inside the page's script elements: data, and the charting library."""

import contextlib
import json
from functools import cache
from importlib.metadata import version
from typing import Any

from forwhom.core.files import replacing
from forwhom.core.paths import cache_dir

_EXPORTS = "window.vegaEmbed = vegaEmbed;"


def embedded_json(value: Any) -> str:
    """Without `<`, no text can end the element that holds it, or open a comment there."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


@cache
def vega_bundle() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script. Bundling needs no network but takes seconds, so it is kept."""
    path = cache_dir() / f"vega-{version('vl-convert-python')}.js"
    with contextlib.suppress(OSError, ValueError):
        return path.read_text(encoding="utf-8")
    import vl_convert

    bundle = vl_convert.javascript_bundle(_EXPORTS)
    with contextlib.suppress(OSError), replacing(path) as scratch:
        scratch.write_text(bundle, encoding="utf-8")
    return bundle
