"""Vega-Lite specifications, as plain dicts that the browser draws.

Names from models and datasets go only into data and scale domains, never into a title or an expression.
Colours are the page's CSS variables, so charts follow its theme. `static/charts.js` sets widths and fonts.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from forwhom.lake.files import Row
from forwhom.reporting.exhibits import Spec

_COLOURS = [f"var(--series-{number})" for number in range(1, 7)]
_SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down"]  # so that colour is never the only sign
_LINE_OF_LABEL = re.compile(r".{1,24}(?:[ _,:=]+|$)|.{24}", re.DOTALL)
_WRAPPED_LABELS = {"title": None, "labelExpr": "split(datum.label, '\\n')", "labelBaseline": "middle"}
_TOOLTIP = [{"field": "model"}, {"field": "name", "title": "of"}, {"field": "figure"}]


@dataclass(frozen=True)
class Axis:
    title: str
    unit: str
    domain: tuple[float, float] | None  # None fits the data, and takes in zero

    def encoding(self, field: str, *, titled: bool = False) -> Spec:
        return {
            "field": field,
            "type": "quantitative",
            "scale": {"domain": list(self.domain)} if self.domain else {"zero": True},
            "axis": {
                "title": self.title if titled else None,
                "format": "~%" if self.unit == "rate" else "~g",
                "tickCount": 4,
            },
        }


def _by_model(marks: Sequence[Row], models: Sequence[str]) -> tuple[Spec, Spec]:
    """Colour and shape. A model keeps its own from chart to chart."""
    places = [place for place, model in enumerate(models) if any(mark["model"] == model for mark in marks)]

    def channel(choices: list[str]) -> Spec:
        scale = {"domain": [models[p] for p in places], "range": [choices[p % len(choices)] for p in places]}
        return {
            "field": "model",
            "type": "nominal",
            "scale": scale,
            "legend": {"title": None} if len(models) > 1 else None,
        }

    return channel(_COLOURS), channel(_SHAPES)


def _points(colour: Spec, shape: Spec, encoding: Spec, size: int = 70) -> Spec:
    mark = {"type": "point", "filled": True, "opacity": 1, "size": size}
    return {"mark": mark, "encoding": {"color": colour, "shape": shape, "tooltip": _TOOLTIP} | encoding}


def _layer(kind: str, encoding: Spec, where: str | None = None, **mark: object) -> Spec:
    """Screen readers get the points, and not what decorates them."""
    layer = {"mark": {"type": kind, "aria": False, **mark}, "encoding": encoding}
    return layer | {"transform": [{"filter": where}]} if where else layer


def _wrapped(marks: Sequence[Row]) -> tuple[list[Row], Spec, int]:
    """The marks with their names broken into lines, the axis for them, and the most lines in a name."""
    lines = {mark["name"]: _LINE_OF_LABEL.findall(mark["name"]) for mark in marks}
    names = {name: "\n".join([*own[:2], "".join(own[2:])]).rstrip("\n") for name, own in lines.items()}
    axis = {"field": "wrapped", "type": "nominal", "scale": {"domain": list(names.values())}, "axis": _WRAPPED_LABELS}
    return [mark | {"wrapped": names[mark["name"]]} for mark in marks], axis, min(max(map(len, lines.values())), 3)


def dots(marks: Sequence[Row], axis: Axis, models: Sequence[str]) -> Spec:
    """A line for each name, on which each model has a dot, its interval, and its figure in the margin."""
    colour, shape = _by_model(marks, models)
    rows, y, lines = _wrapped(marks)
    shown = colour["scale"]["domain"]
    place = {"y": y, "yOffset": {"field": "model", "type": "nominal", "scale": {"domain": shown}}}
    layers = [
        _layer("rule", place | {"x": axis.encoding("low"), "x2": {"field": "high"}, "color": colour}, strokeWidth=2),
        _points(colour, shape, place | {"x": axis.encoding("value")}),
        _layer("text", place | {"text": {"field": "label"}}, x="width", dx=10, align="left"),
    ]
    zero = [] if axis.domain else [_layer("rule", {"x": {"datum": 0}}, color="var(--muted)")]
    height = len(y["scale"]["domain"]) * (max(15 * len(shown), 13 * lines) + 12)
    return {"data": {"values": rows}, "height": height, "layer": [*zero, *layers]}


def scatter(marks: Sequence[Row], across: Axis, up: Axis, models: Sequence[str]) -> Spec:
    """Marks also hold the other figure, under `across_value` and so on."""
    colour, shape = _by_model(marks, models)
    x, y = across.encoding("across_value", titled=True), up.encoding("value", titled=True)
    tooltip = [*_TOOLTIP[:2], {"field": "figure", "title": up.title}, {"field": "across_figure", "title": across.title}]
    named_by = "name" if len({mark["name"] for mark in marks}) > 1 else "model"
    layers = [
        _layer("rule", {"x": x | {"field": "across_low"}, "x2": {"field": "across_high"}, "y": y, "color": colour}),
        _layer("rule", {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}),
        _points(colour, shape, {"x": x, "y": y, "tooltip": tooltip}, 110),
        _layer(
            "text",
            {"x": x, "y": y, "text": {"field": named_by}},
            align={"expr": "datum.across_value > 0.5 ? 'right' : 'left'"},
            dx={"expr": "datum.across_value > 0.5 ? -8 : 8"},
            dy=-10,
            limit=130,
        ),
    ]
    return {"data": {"values": list(marks)}, "height": 300, "layer": layers}


def steps(marks: Sequence[Row], title: str, axis: Axis, models: Sequence[str]) -> Spec:
    """A line for each model through the names, in their sorted order."""
    colour, shape = _by_model(marks, models)
    place = {
        "x": {
            "field": "name",
            "type": "ordinal",
            "axis": {"title": title, "labelAngle": 0},
            "scale": {"paddingInner": 0.7, "paddingOuter": 0.3},
        },
        "xOffset": {"field": "model", "type": "nominal", "scale": {"domain": colour["scale"]["domain"]}},
    }
    y = axis.encoding("value", titled=True)
    layers = [
        _layer("rule", place | {"y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}, opacity=0.6),
        _layer("line", place | {"y": y, "color": colour}),
        _points(colour, shape, place | {"y": y}),
    ]
    return {"data": {"values": list(marks)}, "height": 240, "layer": layers}


def trend(marks: Sequence[Row], axis: Axis, models: Sequence[str]) -> Spec:
    """Marks also hold `started`, `stretch`, `changed` and `regressed`."""
    colour, shape = _by_model(marks, models)
    x = {
        "field": "started",
        "type": "temporal",
        "scale": {"type": "utc", "padding": 12},
        "axis": {"title": None, "tickCount": 4, "grid": False},
    }
    y = axis.encoding("value") | {"scale": {"zero": False}}
    joined = {"x": x, "color": colour, "detail": {"field": "stretch", "type": "nominal"}}
    interval = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    layers = [
        _layer("area", joined | interval, opacity=0.15),
        _layer("rule", {"x": x, "color": colour} | interval, opacity=0.3),  # a run that stands alone has no band
        _layer("line", joined | {"y": y}),
        _layer("rule", {"x": x}, "datum.changed", color="var(--muted)", strokeDash=[4, 3]),
        _layer("text", {"x": x, "text": {"field": "changed"}}, "datum.changed", y=-7, align="right"),
        _points(colour, shape, {"x": x, "y": y}, 36),
        _layer(
            "point",
            {"x": x, "y": y},
            "datum.regressed",
            shape="M-1,-1L1,1M-1,1L1,-1",
            size=170,
            stroke="var(--bad)",
            strokeWidth=2.5,
            opacity=1,
        ),
    ]
    return {"data": {"values": list(marks)}, "height": 150, "layer": layers}


def bars(marks: Sequence[Row]) -> Spec:
    """Marks hold a `name`, a `count` and a `label`."""
    rows, y, lines = _wrapped(marks)
    x = {"field": "count", "type": "quantitative", "axis": None}
    bar = {"mark": {"type": "bar", "color": _COLOURS[0], "height": 14}, "encoding": {"x": x, "y": y}}
    text = _layer("text", {"x": x, "y": y, "text": {"field": "label"}}, dx=5, align="left")
    return {"data": {"values": rows}, "height": len(rows) * (13 * lines + 10), "layer": [bar, text]}
