"""The part of a run's summary that says how far its judge can be trusted."""

from forwhom.core.text import amount_text
from forwhom.lake.calibrations import overall_figures, stored_calibrations
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row

UNCORRECTED = dict.fromkeys(["corrected", "corrected_low", "corrected_high"])


def with_calibration(run: RunFolder, metrics: list[Row], *, correcting: bool) -> tuple[list[Row], list[Row]]:
    """The metrics with their corrected values, and a row on the judge for each benchmark."""
    metrics = [row | UNCORRECTED for row in metrics]
    stored = stored_calibrations(run.lake) if metrics and correcting else []
    scored = dict.fromkeys(row["benchmark"] for row in metrics if row["scored"])
    return metrics, [_correct(run, name, stored, metrics) or _uncalibrated(name) for name in scored]


def _correct(run: RunFolder, benchmark: str, stored: list[Row], metrics: list[Row]) -> Row | None:
    """Fills in the benchmark's corrected values, and describes the calibration. None if there is none."""
    if not any(each["benchmark"] == benchmark for each in stored):
        return None
    from forwhom.analysis.calibration import corrections  # slow to import, and most lakes do without

    if (calibration := corrections.matching(run, benchmark, stored)) is None:
        return None
    own = [row for row in metrics if row["benchmark"] == benchmark]
    corrected, how = corrections.corrections(run, calibration, own)
    for row in own:
        if row["slice"] == "all" and (found := corrected.get((row["model"], row["condition"], row["metric"]))):
            row.update(corrected=found.value, corrected_low=found.low, corrected_high=found.high)
    return {"benchmark": benchmark} | _described(calibration, how)


def _uncalibrated(benchmark: str) -> Row:
    about: Row = dict.fromkeys(["labels", "calibration_id", "agreement", "kappa", "cases"])
    text = f"The judge is uncalibrated on {benchmark}."
    return {"benchmark": benchmark, "status": "uncalibrated", "text": text} | about


def _described(calibration: Row, how: str) -> Row:
    weakest = min(overall_figures(calibration), key=lambda row: row["kappa"] or 0)
    kappa = amount_text(weakest["kappa"], "{:z.2f}")
    labels = "your own labels" if calibration["labels"] == "own" else calibration["labels"]
    text = (
        f"On {calibration['benchmark']} the judge agrees with {labels} on {weakest['agreed'] or 0:,} of "
        f"{weakest['cases']:,} verdicts (kappa {kappa})."
    )
    if calibration["near_chance"]:
        text = f"Warning: the judge is near chance, or its labels are too few to show otherwise. {text}"
    return {name: weakest[name] for name in ("agreement", "kappa", "cases")} | {
        "status": "near chance" if calibration["near_chance"] else "calibrated",
        "labels": calibration["labels"],
        "calibration_id": calibration["calibration_id"],
        "text": f"{text} {how}",
    }
