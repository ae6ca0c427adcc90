"""A comparison as Markdown for a pull request, and as JUnit XML. Neither holds a reply or a team's own text."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from forwhom.analysis import case_wording, wording
from forwhom.analysis.groups import wording as groups
from forwhom.analysis.opening import opening
from forwhom.core.text import printable
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.groups import Group

_JUNIT_TAGS = {
    "regressed": "failure",
    "inconclusive": "error",
    "failed": "error",
    "skipped": "error",
    "suspect": "error",
    "broken": "failure",
    "unscored": "error",
}
_LABELS = ("model", "benchmark", "condition")


def _plain(text: str) -> str:
    """No markup, link, mention or table cell can come of it."""
    line = re.sub(r"[\\`*_\[\]<>|~$&!#]", r"\\\g<0>", " ".join(printable(text).split()))
    return re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\u200b", line)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [headers, ["---:" if header in wording.NUMBERS else "---" for header in headers]]
    lines += [[f"**{cell}**" if cell == "regressed" else _plain(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_plain(line)}" for line in lines)


def markdown(comparison: Comparison) -> str:
    headlines, slices, shown = wording.headlines(comparison), wording.worst_slices(comparison), groups.SHARED_NAMES
    blocks = [
        f"## {_plain(wording.title(comparison))}",
        _list(opening(comparison, shown)),
        _table(*wording.figure_table(headlines, _LABELS, details=False)),
    ]
    if slices:
        blocks += ["### Worst slices", _table(*wording.figure_table(slices, [*_LABELS, "slice"], details=False))]
    blocks.append(_list([*wording.remarks(comparison), *wording.group_notes(comparison, shown)]))
    if comparison["figures"]:
        blocks += [
            "<details><summary>Statistics</summary>",
            _table(*groups.test_table(comparison["groups"], shown)),
            _table(*wording.figure_table([*headlines, *slices], [*_LABELS, "slice"], details=True)),
            wording.flips_text(comparison),
            _table(*wording.flip_table(comparison, _LABELS)),
            "</details>",
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def junit(comparison: Comparison) -> str:
    """A case for the whole, so that the file is green only with exit code 0, and one for each figure and alarm."""
    time = f"{comparison.get('seconds', 0):.3f}"  # a night's, which falls to the case for the whole
    suite = ElementTree.Element("testsuite", name="forwhom", timestamp=comparison["compared_at"][:19], time=time)

    def case(group: str, name: str, verdict: str, text: str, time: str = "0.000") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=_xml(group), name=_xml(name), time=time)
        if tag := _JUNIT_TAGS.get(verdict):
            ElementTree.SubElement(element, tag, type=verdict, message=_xml(text))
        ElementTree.SubElement(element, "system-out").text = _xml(text)

    title = f"{wording.title(comparison).rstrip('.')}."
    whole = " ".join([title, *opening(comparison, groups.SHARED_NAMES), *wording.remarks(comparison)])
    case("forwhom", "comparison", comparison["verdict"], whole, time)
    for kept in comparison.get("cases", []):
        name = f"{kept['model']} {kept['condition']}{groups.told_text(kept['told'])} must pass {kept['item_id']}"
        case(f"forwhom.{kept['benchmark']}", name, kept["outcome"], case_wording.sentence(kept))
    for group in comparison["groups"]:
        name = f"{_under(group)} {groups.name(group, groups.SHARED_NAMES)}"
        case(f"forwhom.{group['benchmark']}", name, group["verdict"], groups.sentence(group, groups.SHARED_NAMES))
    for row in comparison["figures"]:
        if row["role"] != "detail":
            name = f"{_under(row)} {row['slice']}"
            case(f"forwhom.{row['benchmark']}", name, row["verdict"], wording.sentence(row))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    root = ElementTree.Element("testsuites", {name: suite.attrib[name] for name in (*counts, "time")})
    root.append(suite)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii") + "\n"


def _under(row: Group | ComparedFigure) -> str:
    return f"{row['model']} {row['condition']}{groups.told_text(row['told'])} {row['metric']}"


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
