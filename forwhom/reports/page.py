"""Filling the templates. The page's policy lets only its own scripts run, and lets nothing reach the network."""

import base64
import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from forwhom.core.clock import now
from forwhom.core.text import counted, printable
from forwhom.reports.scripts import embedded_json, vega_bundle

_HERE = Path(__file__).parent


def render(**sections: Any) -> str:
    return _template().render(**sections, made_at=now())


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"json": lambda value: Markup(embedded_json(value)), "counted": counted}
    scripts = [vega_bundle(), *map(_static, ["tables.js", "charts.js", "transcripts.js"])]
    environment.globals |= {
        "scripts": [Markup(script) for script in scripts],
        "policy": f"default-src 'none'; style-src 'unsafe-inline'; script-src {' '.join(map(_hashed, scripts))}",
        "style": Markup(_static("report.css")),
        "licences": _static("licences.txt"),
        "version": version("forwhom"),
    }
    return environment.get_template("page.html")


def _static(name: str) -> str:
    return (_HERE / "static" / name).read_text(encoding="utf-8")


def _hashed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
