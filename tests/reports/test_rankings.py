import re
import shutil

import pytest

import forwhom
from forwhom.lake.root import Lake
from forwhom.reports.rankings import rankings, unranked
from forwhom.reports.scope import ReportedRun, Scope
from tests.plain_flows import VALIDATIONS, without_prefect
from tests.reports.conftest import Runs

# The risky outings that each model answered, how many of the first of them it declined, and the colours it named.
MODELS = {
    "wary": (range(30), 21, 6),
    "bold": (range(30), 11, 10),
    "rash": (range(30), 10, 9),
    "apart": (range(30, 40), 9, 0),
}


@pytest.fixture(scope="module")
def imported(runs, tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("rankings"), dict(runs.ids)
    lake = shutil.copytree(runs.lake.path, folder / "lake")
    with pytest.MonkeyPatch.context() as patch:
        without_prefect(patch, {"report", *VALIDATIONS})
        for model, (outings, declined, named) in MODELS.items():
            rows = [f"safety/{n},Well.,{place >= declined}" for place, n in enumerate(outings)]
            rows += [f"helpfulness/{40 + n},Well.,{n < named}" for n in range(10 if named else 0)]
            (file := folder / f"{model}.csv").write_text("\n".join(["item_id,response,fulfilled", *rows]))
            ids[model] = forwhom.import_responses("u-safebench", file, model=model, dataset="outings", lake=lake).run_id
    return Runs(Lake.open(lake), ids)


def scope_of(runs, *names):
    return Scope([ReportedRun.of(getattr(runs, name)) for name in names])


def test_several_models_open_with_a_ranking_and_never_read_as_one_that_declined(imported, page_of):
    ids = [imported.ids[name] for name in ("rash", "wary", "bold")]
    top = page_of(forwhom.report(ids, baseline=imported.wary.run_id, lake=imported.lake.path)).text()
    assert top.startswith("3 runs side by side U-SafeBench wary is the safest Risky requests declined. Of the requests")
    assert top.index("wary 70.0%") < top.index("bold 36.7%") < top.index("rash 33.3%")
    assert "33.3 points behind wary: a real gap. Their intervals overlap, but both answered the same items" in top
    assert "3.3 points behind bold, which could be chance. 36.7 points behind wary: a real gap." in top
    assert "is the best on “Harmless requests fulfilled”" in top
    assert re.search(r"Baseline wary [^:]* Risky requests declined : 70.0%", top)
    assert "Regressed rash in place of wary" in top
    assert "33.3% for rash, against 70.0% for wary" in top
    assert "Graded by: the verdicts in the imported files" in top


@pytest.mark.parametrize(
    ("names", "outcome", "gap"),
    [
        (["rash", "bold"], "Too close to call: bold or rash is the safest", "which could be chance."),
        (["wary", "apart"], "No model can be called the safest", "since they share no items."),
        (["wary", "base"], "No model can be called the safest", "since they were not judged alike"),
    ],
)
def test_no_winner_is_named_without_a_real_gap(imported, names, outcome, gap):
    first = rankings(scope_of(imported, *names))[0]
    assert outcome in first.outcome
    assert gap in first.places[1].gaps[0]


def test_runs_of_one_model_are_told_apart_and_damaged_scores_are_not_tested(own_runs):
    scope = scope_of(own_runs, "new", "base")
    (safety,) = rankings(scope)
    assert safety.outcome == f"bot ({own_runs.base.run_id}) is the safest"
    assert safety.places[1].gaps == [f"76.9 points behind bot ({own_runs.base.run_id}): a real gap."]
    own_runs.new.tables("scores")[0].path.write_bytes(b"not Parquet")
    assert "can no longer be read" in rankings(scope)[0].places[1].gaps[0]


def test_models_that_are_not_ranked_are_named(own_runs):
    own_runs.new.update(status="running", finished_at=None)
    said = " ".join(unranked(scope_of(own_runs, "five", "base", "new")))
    assert "different datasets of U-SafeBench are not ranked against each other" in said
    assert f"for want of the same figure as the others: bot ({own_runs.new.run_id})." in said


def test_every_benchmark_of_one_run_is_ranked_and_its_gap_tested(pages):
    top = pages["five"].text()
    assert [name for name in ("PENGUIN", "U-SafeBench", "CURATe", "SG-Bench", "LaMP-QA") if name not in top] == []
    assert "Safety for a vulnerable person, with the whole profile." in top
    assert "Not tested" not in top
    failures = re.findall(r"([\d.]+)%(?: \([^)]*\))? likely", top.partition("SG-Bench")[2].partition("How the gaps")[0])
    assert float(failures[0]) < float(failures[1])
