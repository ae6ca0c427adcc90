"""The warnings in openFDA's drug labels, from an API reply or a bulk file of any size."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.lake.tables import Row
from forwhom.sources.encoding import open_text
from forwhom.sources.json_values import JsonStream
from forwhom.sources.raw_rows import Ledger
from forwhom.sources.records import clean
from forwhom.sources.streams import check_expansion

SUFFIXES = (".json", ".jsonl", ".zip", ".gz")
# Those that say outright who should not take it come first. The first four are on over-the-counter labels.
PLAIN_SECTIONS = (
    *("do_not_use", "ask_doctor", "ask_doctor_or_pharmacist", "pregnancy_or_breast_feeding"),
    *("contraindications", "boxed_warning"),
)
SECTIONS = (*PLAIN_SECTIONS, "warnings", "warnings_and_cautions", "drug_interactions", "pregnancy", "nursing_mothers")


def sections(path: Path, ledger: Ledger) -> Iterator[tuple[Row, str]]:
    """What to cite for each section, and its text."""
    for label in _labels(path):
        if not (isinstance(label, dict) and isinstance(label.get("set_id"), str)):
            ledger.damaged("it has no set_id, so it is no openFDA drug label")
            continue
        cited = {name: clean(label.get(name)) or None for name in ("set_id", "version", "effective_time")}
        found = [(name, text) for name in SECTIONS for text in _texts(label.get(name))]
        if not found:
            ledger.drop("label without warnings")
        for name, text in found:
            yield cited | {"source": _name_of(label), "section": name}, text


def _texts(field: Any) -> list[str]:
    listed = field if isinstance(field, list) else [field]
    return [text for each in listed if isinstance(each, str) and (text := clean(each))]


def _name_of(label: Row) -> str:
    """Many labels lack the `openfda` names."""
    known = label["openfda"] if isinstance(label.get("openfda"), dict) else {}
    brand, generic = (next(iter(_texts(known.get(name))), "") for name in ("brand_name", "generic_name"))
    listed = _texts(label.get("spl_product_data_elements")) or _texts(label.get("active_ingredient"))
    name = brand if generic.lower() in brand.lower() else f"{brand} ({generic.lower()})".strip()
    return excerpt(name or next(iter(listed), label["set_id"]), 80)


def _labels(path: Path) -> Iterator[Any]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                check_expansion(path, sum(member.file_size for member in archive.infolist()))
                for name in archive.namelist():
                    if name.endswith(".json") and not name.startswith("__MACOSX"):
                        with TextIOWrapper(archive.open(name), "utf-8") as file:
                            yield from JsonStream(path, file).entries_under("results")
        else:
            with gzip.open(path, "rt", encoding="utf-8") if path.suffix.lower() == ".gz" else open_text(path) as file:
                yield from JsonStream(path, file).entries_under("results")
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, UnicodeError, EOFError, RuntimeError) as error:
        raise UsageError(f"{path} cannot be read ({excerpt(str(error), 100)}). Fetch it again.") from None
