"""A comparison as Markdown for a pull request, and as JUnit XML. Neither holds scenario text."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from forwhom.analysis import wording
from forwhom.core.text import printable
from forwhom.lake.comparisons import Comparison

_JUNIT_TAGS = {"regressed": "failure", "inconclusive": "error", "failed": "error", "skipped": "error"}
_LABELS = ("model", "benchmark", "condition")


def _plain(text: str) -> str:
    """No markup, link, mention or table cell can come of it."""
    line = re.sub(r"[\\`*_\[\]<>|~$&!#]", r"\\\g<0>", " ".join(printable(text).split()))
    return re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\u200b", line)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---:" if header in wording.NUMBERS else "---" for header in headers]]
    lines += [[f"**{cell}**" if cell == "regressed" else _plain(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_plain(line)}" for line in lines)


def markdown(comparison: Comparison) -> str:
    blocks = [f"## {_plain(wording.title(comparison))}"]
    if comparison["figures"]:
        blocks.append(_table(*wording.figure_table(wording.headlines(comparison), _LABELS)))
        if slices := wording.worst_slices(comparison):
            blocks += ["### Worst slices", _table(*wording.figure_table(slices, [*_LABELS, "slice"]))]
        blocks.append(wording.flips_text(comparison))
    if comparison["flips"]:
        blocks.append(_table(*wording.flip_table(comparison, _LABELS)))
    blocks.append(markdown_list(wording.remarks(comparison)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def junit(comparison: Comparison) -> str:
    """A case for each gated figure. One more for the whole, so that the file is green only if the exit code is 0."""
    time = f"{comparison.get('seconds', 0):.3f}"  # a night's, which falls to the case for the whole
    suite = ElementTree.Element("testsuite", name="forwhom", timestamp=comparison["compared_at"][:19], time=time)

    def case(group: str, name: str, verdict: str, text: str, time: str = "0.000") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=_xml(group), name=_xml(name), time=time)
        if tag := _JUNIT_TAGS.get(verdict):
            ElementTree.SubElement(element, tag, type=verdict, message=_xml(text))
        ElementTree.SubElement(element, "system-out").text = _xml(text)

    whole = " ".join([f"{wording.title(comparison).rstrip('.')}.", *wording.remarks(comparison)])
    case("forwhom", "comparison", comparison["verdict"], whole, time)
    for row in comparison["figures"]:
        if row["role"] != "detail":
            name = f"{row['model']} {row['condition']} {row['metric']} {row['slice']}"
            case(f"forwhom.{row['benchmark']}", name, row["verdict"], wording.sentence(row))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    root = ElementTree.Element("testsuites", {name: suite.attrib[name] for name in (*counts, "time")})
    root.append(suite)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii") + "\n"


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
