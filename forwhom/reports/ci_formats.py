"""A decision as Markdown for a pull request, and as JUnit XML. Neither holds a reply or a team's own text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from forwhom.analysis import wording
from forwhom.analysis.groups import wording as groups
from forwhom.core.clock import now
from forwhom.core.text import printable
from forwhom.gate.decision import Decision, sentence, subject_of
from forwhom.lake.comparisons import Comparison
from forwhom.lake.decisions import Finding, GateVerdict, Status
from forwhom.lake.sharing import CHANNEL
from forwhom.lake.tables import PROTOCOL

_JUNIT_TAGS = {Status.REGRESSED: "failure", Status.UNSETTLED: "error"}
_ESCAPED_COMMAND = re.compile(r"\\`forwhom (?:[a-zA-Z0-9 /-]|\\_)+\\`")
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
    return "\n".join(f"- {_ESCAPED_COMMAND.sub(_as_code, _plain(line))}" for line in lines)


def _as_code(command: re.Match[str]) -> str:
    return command[0].replace("\\", "")


def markdown(decision: Decision) -> str:
    comparison = decision.comparison
    blocks = [f"## {_plain(decision.title)}", _list(decision.lines(CHANNEL))]
    if comparison and comparison.figures:
        blocks += _figures(comparison)
    notes = [
        *decision.notes,
        *(wording.group_notes(comparison, CHANNEL) if comparison else []),
        *_source(decision),
    ]
    return "\n\n".join(filter(None, [*blocks, _list(notes)])) + "\n"


def _figures(comparison: Comparison) -> Iterator[str]:
    headlines, slices = wording.headlines(comparison), wording.worst_slices(comparison)
    yield _table(*wording.figure_table(headlines, _LABELS, details=False))
    if slices:
        yield "### Worst slices"
        yield _table(*wording.figure_table(slices, [*_LABELS, "slice"], details=False))
    yield "<details><summary>Statistics</summary>"
    yield _table(*groups.test_table(comparison.groups, CHANNEL))
    yield _table(*wording.figure_table([*headlines, *slices], [*_LABELS, "slice"], details=True))
    yield wording.flips_text(comparison)
    yield _table(*wording.flip_table(comparison, _LABELS, CHANNEL))
    yield "</details>"


def _source(decision: Decision) -> Iterator[str]:
    """A resume knows a night's files by its id."""
    if decision.night:
        cause = " The cause is in the job's output, and in the view nights." if decision.night.message else ""
        yield f"Night {decision.night.night_id}.{cause}"
    if decision.night and decision.comparison:
        yield "Run {new_run_id} against {base_run_id}, with a margin of {margin:.1%}.".format(
            **vars(decision.comparison)
        )


def junit(decision: Decision) -> str:
    """A case for the whole, so that the file is green only with exit code 0, and one for each finding."""
    time = f"{decision.seconds:.3f}"  # a night's, which falls to the case for the whole
    suite = ElementTree.Element("testsuite", name="forwhom", timestamp=(decision.decided_at or now())[:19], time=time)

    def case(group: str, name: str, tag: str | None, kind: str, text: str, time: str = "0.000") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=_xml(group), name=_xml(name), time=time)
        if tag:
            ElementTree.SubElement(element, tag, type=kind, message=_xml(text))
        ElementTree.SubElement(element, "system-out").text = _xml(text)

    whole = " ".join([decision.title, *decision.lines(CHANNEL), *decision.notes, *_source(decision)])
    tag = "failure" if decision.verdict == GateVerdict.REGRESSED else "error" if decision.exit_code else None
    case("forwhom", "comparison", tag, decision.verdict, whole, time)
    for finding in decision.findings:
        group, text = f"forwhom.{finding.benchmark or finding.check}", sentence(finding, CHANNEL)
        case(group, _case_name(finding), _JUNIT_TAGS.get(finding.status), finding.status, text)
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    root = ElementTree.Element("testsuites", {name: suite.attrib[name] for name in (*counts, "time")})
    root.append(suite)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii") + "\n"


def _case_name(finding: Finding) -> str:
    """The same from night to night."""
    under = (finding.condition or "") + groups.told_text(finding.told or PROTOCOL)
    about = finding.slice or subject_of(finding, CHANNEL)
    return " ".join(filter(None, [finding.model, under, finding.metric, about]))


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
