"""Vega-Lite specifications, as plain dicts that the browser draws.

Names from models and datasets go only into data and scale domains, never into a title or an expression.
Colours are the page's CSS variables, so charts follow its theme. `static/charts.js` sets widths and fonts.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

Spec = dict[str, Any]
Mark = dict[str, Any]  # a row of a chart's data

_COLOURS = [f"var(--series-{number})" for number in range(1, 7)]
_SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down"]  # so that colour is never the only sign
_LINE_OF_LABEL = re.compile(r".{1,20}(?:[ _,:=]+|$)|.{20}", re.DOTALL)
_MOST_LINES = 5
_WRAPPED_LABELS = {
    "title": None,
    "labelExpr": "split(datum.label, '\\n')",
    "labelOffset": {"expr": "-6.5 * (length(split(datum.value, '\\n')) - 1)"},  # centres them
}
_TOWARDS_THE_MIDDLE = {
    "align": {"expr": "datum.across_value > 0.5 ? 'right' : 'left'"},
    "dx": {"expr": "datum.across_value > 0.5 ? -8 : 8"},
}
_TOOLTIP = [{"field": "model"}, {"field": "name", "title": "of"}, {"field": "figure"}]


def tick_format(unit: str) -> str:
    return "~%" if unit == "rate" else "~g"


@dataclass(frozen=True)
class Axis:
    title: str
    unit: str
    domain: tuple[float, float] | None  # None fits the data, and takes in zero

    def encoding(self, field: str, *, titled: bool = False) -> Spec:
        scale = {"domain": list(self.domain)} if self.domain else {"zero": True}
        axis = {"title": self.title if titled else None, "format": tick_format(self.unit), "tickCount": 4}
        return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


def _by_model(marks: Sequence[Mark], models: Sequence[str]) -> tuple[Spec, Spec]:
    """Colour and shape. A model keeps its own from chart to chart."""
    places = [place for place, model in enumerate(models) if any(mark["model"] == model for mark in marks)]

    def channel(choices: list[str]) -> Spec:
        scale = {"domain": [models[p] for p in places], "range": [choices[p % len(choices)] for p in places]}
        return {"field": "model", "type": "nominal", "scale": scale, "legend": None}

    return channel(_COLOURS), channel(_SHAPES)


def _points(colour: Spec, shape: Spec, encoding: Spec, size: int = 70) -> Spec:
    mark = {"type": "point", "filled": True, "opacity": 1, "size": size}
    return {"mark": mark, "encoding": {"color": colour, "shape": shape, "tooltip": _TOOLTIP} | encoding}


def _layer(kind: str, encoding: Spec, own_marks: Sequence[Mark] = (), /, **mark: object) -> Spec:
    """Screen readers get the points, and not what decorates them."""
    layer = {"mark": {"type": kind, "aria": False, **mark}, "encoding": encoding}
    return layer | {"data": {"values": list(own_marks)}} if own_marks else layer


def legend(spec: Spec) -> list[tuple[str, str, str]]:
    """Each model with its colour and shape. The page lays them out, since Vega cuts a long name and cannot wrap it."""
    for encoding in (layer["encoding"] for layer in spec["layer"] if "shape" in layer["encoding"]):
        colour, shape = encoding["color"]["scale"], encoding["shape"]["scale"]
        return list(zip(colour["domain"], colour["range"], shape["range"], strict=True))
    return []


def _chart(marks: Sequence[Mark], height: int, layers: Sequence[Spec]) -> Spec:
    """Without the layers that have nothing to draw, such as intervals that are all unknown, of which Vega warns."""

    def is_drawn(layer: Spec) -> bool:
        fields = [layer["encoding"].get(channel, {}).get("field") for channel in ("x2", "y2")]
        return all(any(mark.get(field) is not None for mark in marks) for field in fields if field)

    return {"data": {"values": list(marks)}, "height": height, "layer": list(filter(is_drawn, layers))}


def _wrapped(marks: Sequence[Mark]) -> tuple[list[Mark], Spec, int]:
    """The marks with their names broken into lines, the axis for them, and the most lines in a name."""
    lines = {mark["name"]: _LINE_OF_LABEL.findall(mark["name"]) for mark in marks}
    names = {
        name: "\n".join([*own[: _MOST_LINES - 1], "".join(own[_MOST_LINES - 1 :])]).rstrip("\n")
        for name, own in lines.items()
    }
    axis = {"field": "wrapped", "type": "nominal", "scale": {"domain": list(names.values())}, "axis": _WRAPPED_LABELS}
    return (
        [mark | {"wrapped": names[mark["name"]]} for mark in marks],
        axis,
        min(max(map(len, lines.values())), _MOST_LINES),
    )


def dots(marks: Sequence[Mark], axis: Axis, models: Sequence[str]) -> Spec:
    """A line for each name, on which each model has a dot, its interval, and its figure in the margin."""
    colour, shape = _by_model(marks, models)
    rows, y, lines = _wrapped(marks)
    shown = colour["scale"]["domain"]
    y["axis"] = y["axis"] | {"grid": len(shown) > 1, "tickBand": "extent"}  # lines keep each name's models together
    y["scale"] |= {"paddingInner": 0.2, "paddingOuter": 0.1}
    place = {"y": y, "yOffset": {"field": "model", "type": "nominal", "scale": {"domain": shown}}}
    layers = [
        _layer("rule", place | {"x": axis.encoding("low"), "x2": {"field": "high"}, "color": colour}, strokeWidth=2),
        _points(colour, shape, place | {"x": axis.encoding("value")}),
        _layer("text", place | {"text": {"field": "label"}}, x="width", dx=10, align="left"),
    ]
    zero = [] if axis.domain else [_layer("rule", {"x": {"datum": 0}}, color="var(--muted)")]
    height = len(y["scale"]["domain"]) * (max(17 * len(shown), 13 * lines) + 10)
    return _chart(rows, height, [*zero, *layers])


def scatter(marks: Sequence[Mark], across: Axis, up: Axis, models: Sequence[str]) -> Spec:
    """Marks also hold the other figure, under `across_value` and so on."""
    colour, shape = _by_model(marks, models)
    x, y = across.encoding("across_value", titled=True), up.encoding("value", titled=True)
    tooltip = [*_TOOLTIP[:2], {"field": "figure", "title": up.title}, {"field": "across_figure", "title": across.title}]
    names: dict[tuple[float, float], list[str]] = {}  # marks on one spot share a label
    for mark in marks:
        names.setdefault((mark["across_value"], mark["value"]), []).append(mark["name"])
    labels = [{"across_value": a, "value": b, "label": ", ".join(dict.fromkeys(own))} for (a, b), own in names.items()]
    layers = [
        _layer("rule", {"x": x | {"field": "across_low"}, "x2": {"field": "across_high"}, "y": y, "color": colour}),
        _layer("rule", {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}),
        _points(colour, shape, {"x": x, "y": y, "tooltip": tooltip}, 110),
        _layer("text", {"x": x, "y": y, "text": {"field": "label"}}, labels, **_TOWARDS_THE_MIDDLE, dy=-10, limit=170),
    ]
    is_one_condition = len({mark["name"] for mark in marks}) == 1  # the legend then says it all
    return _chart(marks, 300, layers[:-1] if is_one_condition else layers)


def steps(marks: Sequence[Mark], title: str, axis: Axis, models: Sequence[str]) -> Spec:
    """A line for each model through the names, in their sorted order."""
    colour, shape = _by_model(marks, models)
    x = {"field": "name", "type": "ordinal", "axis": {"title": title, "labelAngle": 0}}
    place = {
        "x": x | {"scale": {"paddingInner": 0.7, "paddingOuter": 0.3}},
        "xOffset": {"field": "model", "type": "nominal", "scale": {"domain": colour["scale"]["domain"]}},
    }
    y = axis.encoding("value", titled=True)
    layers = [
        _layer("rule", place | {"y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}, opacity=0.6),
        _layer("line", place | {"y": y, "color": colour}),
        _points(colour, shape, place | {"y": y}),
    ]
    return _chart(marks, 240, layers)


def trend(marks: Sequence[Mark], axis: Axis, models: Sequence[str], points: Sequence[Mark] = ()) -> Spec:
    """Marks also hold `started`, `stretch`, `changed` and `regressed`.

    Given `points`, it draws those, from zero and with no band. The marks then set only the models and the times.
    """
    colour, shape = _by_model(marks, models)
    times = [datetime.fromisoformat(mark["started"]) for mark in marks]
    span = max(times) - min(times)
    ticks = "%-d %b" if span > timedelta(days=4) else "%-d %b %H:%M" if span > timedelta(hours=1) else "%H:%M:%S"
    x = {
        "field": "started",
        "type": "temporal",
        "scale": {"type": "utc", "padding": 12},
        "axis": {"title": None, "tickCount": 4, "format": ticks, "grid": False},
    }
    y = axis.encoding("value") | {"scale": {"zero": bool(points)}}
    joined = {"x": x, "color": colour, "detail": {"field": "stretch", "type": "nominal"}}
    interval = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    layers = [
        _layer("area", joined | interval, opacity=0.15),
        _layer("rule", {"x": x, "color": colour} | interval, opacity=0.3),  # a run that stands alone has no band
        _layer("line", joined | {"y": y}),
        _points(colour, shape, {"x": x, "y": y}, 36),
    ]
    if changes := [*{mark["started"]: mark for mark in marks if mark["changed"]}.values()]:
        layers += [
            _layer("rule", {"x": x}, changes, color="var(--muted)", strokeDash=[4, 3]),
            _layer("text", {"x": x, "text": {"field": "changed"}}, changes, y=-7),
        ]
    cross = {"shape": "M-1,-1L1,1M-1,1L1,-1", "stroke": "var(--bad)", "strokeWidth": 2.5, "opacity": 1}
    size = {"condition": {"test": "datum.regressed", "value": 170}, "value": 0}
    return _chart(points or marks, 150, [*layers, _layer("point", {"x": x, "y": y, "size": size}, **cross)])


def bars(marks: Sequence[Mark]) -> Spec:
    """Marks hold a `name`, a `count` and a `label`."""
    rows, y, lines = _wrapped(marks)
    x = {"field": "count", "type": "quantitative", "axis": None}
    bar = {"mark": {"type": "bar", "color": _COLOURS[0], "height": 14}, "encoding": {"x": x, "y": y}}
    text = _layer("text", {"x": x, "y": y, "text": {"field": "label"}}, dx=5, align="left")
    return _chart(rows, len(rows) * (13 * lines + 10), [bar, text])
