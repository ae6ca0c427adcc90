"""Stored calibrations. Each is a folder: its figures and disagreements, and last its summary."""

from datetime import datetime
from typing import NotRequired, TypedDict, cast

from forwhom.lake.files import read_json, readable, write_json
from forwhom.lake.parquet import Table
from forwhom.lake.paths import fetched
from forwhom.lake.root import Lake
from forwhom.lake.tables import BOOLEAN, NUMBER, TEXT, TIME, Columns, columns_of

CONSENSUS = "consensus"


class Agreement(TypedDict):
    """Between the judge and one rater, or the raters' consensus, on one field of the verdict."""

    field: str
    rater: str
    cases: int
    agreed: int | None
    unscored: int
    positives: int | None  # this, sensitivity and specificity need a verdict with two sides
    negatives: int | None
    agreement: float | None
    agreement_low: float | None
    agreement_high: float | None
    kappa: float | None
    kappa_low: float | None
    kappa_high: float | None
    sensitivity: float | None
    sensitivity_low: float | None
    sensitivity_high: float | None
    specificity: float | None
    specificity_low: float | None
    specificity_high: float | None
    commoner_answer: float | None  # the agreement that always giving the commonest label would reach
    people_agreement: float | None
    people_kappa: float | None


class Calibration(TypedDict):
    calibration_id: str
    calibrated_at: str
    run_id: str | None  # None where the verdicts were at hand
    benchmark: str
    labels: str
    sample: str
    credit: str
    judge: str
    judge_model: str
    judge_hash: str
    prompt_hash: str
    headers_hash: NotRequired[str | None]
    routing_hash: NotRequired[str | None]
    cost: float | None
    cost_per_thousand: float | None
    near_chance: bool
    overrules: NotRequired[int]  # of its answers, those that are labelled by an overrule
    figures: list[Agreement]


class LabelledVerdict(TypedDict):
    field: str
    item_id: str
    request: str
    text: str
    reason: str | None
    part: int
    label: int
    verdict: int


_KEY: Columns = dict.fromkeys(["calibration_id", "benchmark", "labels", "judge"], TEXT)
DISAGREEMENTS: Columns = {**_KEY, **columns_of(LabelledVerdict)}
CALIBRATIONS: Columns = {
    **_KEY,
    "calibrated_at": TIME,
    **columns_of(Agreement),
    "near_chance": BOOLEAN,
    **dict.fromkeys(["cost", "cost_per_thousand"], NUMBER),
    **dict.fromkeys(["run_id", "judge_model", "judge_hash", "prompt_hash", "sample", "credit"], TEXT),
}


def store_calibration(lake: Lake, calibration: Calibration, disagreements: list[LabelledVerdict]) -> None:
    folder = lake.folder("calibrations") / calibration["calibration_id"]
    whole = {**calibration, "calibrated_at": datetime.fromisoformat(calibration["calibrated_at"])}
    with lake.recorded(folder):
        Table(folder / "disagreements.parquet", DISAGREEMENTS).write([{**whole, **row} for row in disagreements])
        Table(folder / "figures.parquet", CALIBRATIONS).write([{**whole, **row} for row in calibration["figures"]])
        write_json(folder / "summary.json", calibration)


def stored_calibrations(lake: Lake) -> list[Calibration]:
    return list(readable(fetched(lake.folder("calibrations").glob("*/summary.json")), read_json))


def overall_figures(calibration: Calibration) -> list[Agreement]:
    """Against the raters' consensus: one row for each field of the verdict."""
    return [row for row in calibration["figures"] if row["rater"] == CONSENSUS]


def weakest_figure(calibration: Calibration) -> Agreement:
    return min(overall_figures(calibration), key=lambda row: row["kappa"] or 0)


def disagreements_of(lake: Lake, calibration_id: str) -> list[LabelledVerdict]:
    return cast(
        list[LabelledVerdict], Table(lake.folder("calibrations") / calibration_id / "disagreements.parquet").rows()
    )
